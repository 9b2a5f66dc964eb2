//! A queue in a key, and the totals over all queues.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::Result;
use crate::host::{KeyMut, Packed, Registered, Registration};
use crate::queue::{Queue, Reallocation};

/// What the server's own structures add to a dirty key and its value, as measured.
const KEY_OVERHEAD: usize = 64;

// Atomic, because a queue may be freed on a background thread.
static BACKLOG: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

/// The dirty keys of all queues.
pub fn backlog() -> usize {
    BACKLOG.load(Relaxed)
}

/// The memory of all queues and of their dirty keys.
pub fn backlog_bytes() -> usize {
    memory_for(backlog(), BYTES.load(Relaxed))
}

/// What this many dirty keys take, whose names and values are `bytes` long. Each is held twice: in
/// its queue, and in the keyspace.
pub(super) fn memory_for(keys: usize, bytes: usize) -> usize {
    keys * (Queue::OVERHEAD + KEY_OVERHEAD) + 2 * bytes
}

/// A queue that is counted in [`backlog`] and [`backlog_bytes`].
pub struct StoredQueue {
    queue: Queue,
    /// Where active defragmentation paused. The server's own cursor is too small to hold a key.
    pub(super) paused_defrag: Option<Box<Reallocation>>,
}

impl StoredQueue {
    pub(super) fn new(queue: Queue) -> Box<Packed<Self>> {
        BACKLOG.fetch_add(queue.len(), Relaxed);
        BYTES.fetch_add(queue.bytes(), Relaxed);
        Packed::new(Self { queue, paused_defrag: None })
    }

    pub fn change<T>(&mut self, body: impl FnOnce(&mut Queue) -> T) -> T {
        let (keys, bytes) = (self.len(), self.bytes());
        let result = body(&mut self.queue);
        BACKLOG.fetch_add(self.len().wrapping_sub(keys), Relaxed);
        BYTES.fetch_add(self.bytes().wrapping_sub(bytes), Relaxed);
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
        &self.queue
    }
}

impl Drop for StoredQueue {
    fn drop(&mut self) {
        BACKLOG.fetch_sub(self.len(), Relaxed);
        BYTES.fetch_sub(self.bytes(), Relaxed);
    }
}

impl Registered for StoredQueue {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<StoredQueue> = Registration::new();
        &REGISTRATION
    }
}
