//! What the engine keeps about all filters.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::bloom::RoleChanges;
use crate::time::Millis;

#[derive(Default)]
pub struct Filters {
    /// Goes up whenever the server becomes a primary or a replica.
    pub role_changes: Cell<RoleChanges>,
    /// Goes up whenever every filter stops guarding.
    pub(super) doubts: Cell<u64>,
    pub(super) doubt_is_unsent: Cell<bool>,
    /// Atomic, because a filter may be freed on a background thread.
    pub(super) bytes: Arc<AtomicU64>,
    pub(super) next_warning: Cell<Millis>,
}

impl Filters {
    /// The size of all filters' bits.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}
