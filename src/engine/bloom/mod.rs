//! Bloom filters as keys: their type, their effects, their limits, the guard and the rebuild.

pub mod doubt;
pub mod guard;
pub mod limits;
pub mod rebuild;
pub mod store;

mod filters;
mod migration;
mod native;
mod stored;

pub use filters::Filters;
pub use stored::{StoredFilter, discard};
