//! Bloom filters as keys: their type, their effects, their limits, the guard and the rebuild.

pub mod guard;
pub mod limits;
pub mod rebuild;
pub mod store;

mod migration;
mod native;
mod stored;

pub use stored::{StoredFilter, discard, total_bytes};
