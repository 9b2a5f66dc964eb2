//! The commands for cached keys.

pub mod invalidate;
pub mod lock;
pub mod read;
pub mod write;
