//! The totals over all queues.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::queue::Queue;

/// What the server's own structures add to a dirty key and its value, as measured.
const KEY_OVERHEAD: usize = 64;

/// Atomic, because a queue may be freed on a background thread.
#[derive(Default)]
pub struct Backlog {
    keys: AtomicUsize,
    bytes: AtomicUsize,
}

impl Backlog {
    /// The dirty keys of all queues.
    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    /// The memory of all queues and of their dirty keys.
    pub fn memory(&self) -> usize {
        Self::memory_for(self.keys(), self.bytes.load(Relaxed))
    }

    /// What this many dirty keys take, whose names and values are `bytes` long. Each is held twice: in
    /// its queue, and in the keyspace.
    pub(super) fn memory_for(keys: usize, bytes: usize) -> usize {
        keys * (Queue::OVERHEAD + KEY_OVERHEAD) + 2 * bytes
    }

    /// A queue has gone from one number of keys and of bytes to another.
    pub(super) fn note(&self, before: (usize, usize), after: (usize, usize)) {
        self.keys.fetch_add(after.0.wrapping_sub(before.0), Relaxed);
        self.bytes.fetch_add(after.1.wrapping_sub(before.1), Relaxed);
    }
}
