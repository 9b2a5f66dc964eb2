//! The command table, and its handlers. A handler parses, calls the engine and replies.

mod apply;
mod bloom;
mod gates;
mod inspect;
mod invalidate;
mod lock;
mod observe;
mod read;
mod register;
mod table;
mod write;
mod write_behind;

pub use register::register;
