//! The server's tags: invalidating one here and on the other primaries, and the sweep after it.

pub mod cluster;
pub mod imports;
pub mod index;
pub mod invalidate;
pub mod sweep;

mod callers;
mod unswept;

pub use callers::Callers;
pub use unswept::Sweep;
