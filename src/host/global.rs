//! State that lives outside the keyspace.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::callback::assert_locked;

/// State for commands, timers and events, which the server runs one at a time under its own lock.
/// Touching it from anywhere else, such as a value's `Drop` on a background thread, panics.
pub struct Global<T>(RefCell<T>);

// SAFETY: `with` is the only way in, and admits only the thread that holds the server's lock. The
// module's code runs on such a thread only inside a callback, so nothing that it takes out, such as
// an `Rc`, can be used without the lock either.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `body` must not open or change keys: the server may call back into the module from there.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        assert_locked();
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

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic = "does not hold the server's lock"]
    fn a_thread_outside_a_callback_is_refused() {
        static STATE: super::Global<u8> = super::Global::new(0);
        STATE.with(|state| *state += 1);
    }
}
