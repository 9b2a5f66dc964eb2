//! Bloom filters as keys: their type, their effects, their limits, the guard and the rebuild.

pub mod guard;
pub mod limits;
pub mod rebuild;
pub mod store;

mod native;
