//! Locks that are loaded by one query.

use xxhash_rust::xxh3::xxh3_64;

/// Stands for the id that a client has drawn for one query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(u64);

impl BatchId {
    pub fn of(name: &[u8]) -> Self {
        Self(xxh3_64(name))
    }
}
