//! Cacheguard: a Redis module that defends a database against its own cache.

pub mod bloom;
