//! Faults that tests inject into a debug build, by naming one in the server's `CACHEGUARD_FAILPOINT`
//! variable. A release build has none.

use std::sync::LazyLock;

use crate::time::{MINUTE, Millis};

#[inline(always)]
pub fn panic_at(name: &str) {
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| std::env::var("CACHEGUARD_FAILPOINT").unwrap_or_default());
    assert!(!cfg!(debug_assertions) || *CHOSEN != name, "failpoint {name}");
}

/// Only for a waiter that gave `WAIT 59m`, so that others can stand in line behind it.
#[inline(always)]
pub fn panic_at_waiter(wait: Millis) {
    if wait == 59 * MINUTE {
        panic_at("waiter");
    }
}
