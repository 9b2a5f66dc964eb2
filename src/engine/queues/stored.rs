//! A queue in a key, and the count over all queues.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::Result;
use crate::host::{KeyMut, Packed, Registered, Registration};
use crate::queue::Queue;

/// Atomic, because a queue may be freed on a background thread.
static BACKLOG: AtomicUsize = AtomicUsize::new(0);

/// The dirty keys of all queues.
pub fn backlog() -> usize {
    BACKLOG.load(Relaxed)
}

/// A queue that is counted in [`backlog`].
pub struct StoredQueue(pub(super) Queue);

impl StoredQueue {
    pub(super) fn new(queue: Queue) -> Box<Packed<Self>> {
        BACKLOG.fetch_add(queue.len(), Relaxed);
        Packed::new(Self(queue))
    }

    pub fn change<T>(&mut self, body: impl FnOnce(&mut Queue) -> T) -> T {
        let before = self.0.len();
        let result = body(&mut self.0);
        BACKLOG.fetch_add(self.0.len().wrapping_sub(before), Relaxed);
        result
    }

    pub fn open_or_create<'k>(key: &'k mut KeyMut) -> Result<&'k mut Self> {
        if key.expect::<Self>()?.is_none() {
            key.set_native(Self::new(Queue::default()));
        }
        Ok(key.native_mut().expect("a queue"))
    }
}

impl Deref for StoredQueue {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.0
    }
}

impl Drop for StoredQueue {
    fn drop(&mut self) {
        BACKLOG.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Registered for StoredQueue {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<StoredQueue> = Registration::new();
        &REGISTRATION
    }
}
