//! The write-behind queue: the latest write of each dirty key, oldest key first. No I/O.

mod item;
mod limits;
#[cfg(test)]
mod model_test;
mod reallocation;
mod state;

pub use item::{Item, Sequence};
pub use limits::{ClaimSize, MAX_CLAIM_BYTES, MAX_CLAIM_KEYS, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use reallocation::Reallocation;
pub use state::{Ack, Queue};
