//! A queue in a key.

use std::ops::Deref;
use std::sync::Arc;

use super::backlog::Backlog;
use crate::error::Result;
use crate::host::{KeyMut, Packed, Registered, Registration};
use crate::queue::{Queue, Reallocation};

/// A queue that is counted in the [`Backlog`].
pub struct StoredQueue {
    queue: Queue,
    backlog: Arc<Backlog>,
    /// Where active defragmentation paused. The server's own cursor is too small to hold a key.
    pub(super) paused_defrag: Option<Box<Reallocation>>,
}

impl StoredQueue {
    pub(super) fn new(backlog: &Arc<Backlog>, queue: Queue) -> Box<Packed<Self>> {
        backlog.note((0, 0), (queue.len(), queue.bytes()));
        Packed::new(Self { queue, backlog: backlog.clone(), paused_defrag: None })
    }

    pub fn change<T>(&mut self, body: impl FnOnce(&mut Queue) -> T) -> T {
        let before = (self.len(), self.bytes());
        let result = body(&mut self.queue);
        self.backlog.note(before, (self.len(), self.bytes()));
        result
    }

    pub fn open_or_create<'k>(
        backlog: &Arc<Backlog>,
        key: &'k mut impl KeyMut,
    ) -> Result<&'k mut Self> {
        if key.expect::<Self>()?.is_none() {
            key.set_native(Self::new(backlog, Queue::default()));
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
        self.backlog.note((self.len(), self.bytes()), (0, 0));
    }
}

impl Registered for StoredQueue {
    #[inline]
    fn registration() -> &'static Registration<Self> {
        static REGISTRATION: Registration<StoredQueue> = Registration::empty();
        &REGISTRATION
    }
}
