//! A filter in a key, and freeing a large one without holding the server up.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::filters::Filters;
use crate::bloom::{Chain, Filter};
use crate::host::{Packed, Registered, Registration};
use crate::time::Millis;

/// Giving a gigabyte of pages back takes the kernel a tenth of a second, and the server frees on its
/// main thread unless told otherwise.
const FREE_IN_BACKGROUND_FROM: u64 = 8 << 20;

/// A filter that is counted in [`Filters::bytes`]. Its size changes only in [`Self::reshape`].
pub struct StoredFilter {
    filter: Filter,
    total_bytes: Arc<AtomicU64>,
    /// The count of [`Filters::doubts`] of which it has taken note.
    doubts: Cell<u64>,
    /// On the monotonic clock. It counts only in the state `Leased`.
    pub(super) lease_ends: Cell<Millis>,
    free_at_once: Cell<bool>,
}

impl StoredFilter {
    pub(super) fn new(all: &Filters, filter: Filter) -> Box<Packed<Self>> {
        all.bytes.fetch_add(filter.bits_len(), Relaxed);
        Packed::new(Self {
            filter,
            total_bytes: all.bytes.clone(),
            doubts: all.doubts.get().into(),
            lease_ends: Cell::new(Millis::MIN),
            free_at_once: Cell::new(false),
        })
    }

    /// Whoever reads, copies or changes its guard state has to get the filter this way.
    #[inline]
    pub fn current(&self, all: &Filters) -> &Filter {
        if self.doubts.replace(all.doubts.get()) != all.doubts.get() {
            self.filter.doubt();
        }
        &self.filter
    }

    pub(super) fn reshape<T>(&mut self, all: &Filters, change: impl FnOnce(&mut Filter) -> T) -> T {
        self.current(all);
        let before = self.bits_len();
        let result = change(&mut self.filter);
        self.total_bytes.fetch_add(self.bits_len().wrapping_sub(before), Relaxed);
        result
    }

    /// Has its memory freed by the thread that drops it, however long that takes.
    pub(super) fn free_at_once(&self) {
        self.free_at_once.set(true);
    }
}

impl Deref for StoredFilter {
    type Target = Filter;

    #[inline]
    fn deref(&self) -> &Filter {
        &self.filter
    }
}

impl DerefMut for StoredFilter {
    #[inline]
    fn deref_mut(&mut self) -> &mut Filter {
        &mut self.filter
    }
}

impl Drop for StoredFilter {
    fn drop(&mut self) {
        let bytes = self.bits_len();
        self.total_bytes.fetch_sub(bytes, Relaxed);
        if !self.free_at_once.get() {
            free(bytes, self.take_bits());
        }
    }
}

impl Registered for StoredFilter {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<StoredFilter> = Registration::empty();
        &REGISTRATION
    }
}

/// Frees a chain that a rebuild is done with.
pub fn discard(chain: Chain) {
    free(chain.bits_len(), chain);
}

/// Drops a value of this many bytes, on a thread of its own if it is large.
pub(super) fn free(bytes: u64, value: impl Send + 'static) {
    if bytes >= FREE_IN_BACKGROUND_FROM {
        // If no thread can be started, the value is dropped here after all.
        let _ = thread::Builder::new().name("cache-free".into()).spawn(move || drop(value));
    }
}
