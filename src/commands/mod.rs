//! The commands. Each handler parses, asks a pure core, applies, replicates and replies.

pub mod background;
pub mod settings;
pub mod stats;

mod apply;
mod entry;
mod inspect;
mod invalidate;
mod lock;
mod read;
mod store;
mod table;
mod waiting;
mod write;

pub use table::TABLE;
