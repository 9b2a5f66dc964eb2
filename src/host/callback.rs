//! Every way in from the server passes here, to catch panics and to note who holds its lock.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    /// This is not always the main thread: another module's may run our commands under the lock.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// Runs code that the server called, on any thread. A panic that unwound into C would end the
/// server, so it is logged (see `load`) and turned into `None`.
#[inline(always)]
pub fn catch<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// As [`catch`], for a callback that may use the server's state and the module's.
///
/// # Safety
/// This thread holds the server's lock, as it does in every callback but a value's `free`.
#[inline(always)]
pub unsafe fn under_lock<T>(body: impl FnOnce() -> T) -> Option<T> {
    HOLDS_LOCK.with(|holds| {
        let nested = holds.replace(true);
        let result = catch(body);
        holds.set(nested);
        result
    })
}

/// Turns what would be a data race into a panic, in functions that take no context as proof.
#[inline(always)]
pub fn assert_locked() {
    assert!(HOLDS_LOCK.get(), "this thread does not hold the server's lock");
}
