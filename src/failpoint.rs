//! Faults that tests inject into a debug build, by naming one in the server's `CACHEGUARD_FAILPOINT`
//! variable. A release build has none.

use std::sync::LazyLock;

#[inline(always)]
pub fn is_on(name: &str) -> bool {
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| std::env::var("CACHEGUARD_FAILPOINT").unwrap_or_default());
    cfg!(debug_assertions) && *CHOSEN == name
}

#[inline(always)]
pub fn panic_at(name: &str) {
    assert!(!is_on(name), "failpoint {name}");
}
