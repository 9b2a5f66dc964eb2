//! The write-behind queue: the latest value of each dirty key, oldest key first. No I/O.

mod item;
#[cfg(test)]
mod model_test;
mod state;

pub use item::{Item, Sequence};
pub use state::{Ack, Queue};
