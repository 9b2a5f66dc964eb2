//! State that lives outside the keyspace.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// State for commands, timers and events, which the server runs one at a time under its own lock.
/// It must not be touched from a native value's `Drop`, which may run on a background thread.
pub struct Global<T>(RefCell<T>);

// SAFETY: the server serialises every callback that reaches a `Global`. This is no thread-local,
// because another module's thread may run our commands while it holds the server's lock.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `body` must not open or change keys: the server may call back into the module from there.
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}

/// A statistic. Being written under the server's lock, it needs no atomic read-modify-write.
pub struct Counter(AtomicU64);

impl Counter {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
