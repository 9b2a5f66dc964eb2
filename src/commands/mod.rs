//! The commands. Each handler parses, asks a pure core, applies, replicates and replies.

pub mod background;
pub mod bloom;
pub mod settings;
pub mod stats;
pub mod write_behind;

mod apply;
mod entry;
mod gates;
mod inspect;
mod invalidate;
mod lock;
mod read;
mod repeats;
mod store;
mod table;
mod waiting;
mod write;

pub use table::TABLE;
