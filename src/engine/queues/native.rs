//! The queue as a native type of the server's.

use std::ffi::CStr;

use super::effects::{damaged, effect};
use super::stored::StoredQueue;
use crate::engine::effects::APPLY;
use crate::engine::waiters;
use crate::error::Result;
use crate::host::{Aof, Defrag, Digest, Loader, Native, Packed, Saver, Str, Word};
use crate::queue::Queue;

/// In an RDB: the last sequence, the number of items, then each one's key, record and value.
impl Native for StoredQueue {
    const NAME: &'static CStr = c"cache-wbq";
    const VERSION: i32 = Queue::VERSION;

    fn load(from: &mut Loader, _version: i32) -> Result<Box<Packed<Self>>> {
        let mut queue = Queue::after(from.number()?.cast_signed()).ok_or_else(damaged)?;
        for _ in 0..from.number()? {
            let (key, record, value) = (from.bytes()?, from.bytes()?, from.bytes()?);
            queue.restore(key.bytes(), record.bytes(), value.bytes()).ok_or_else(damaged)?;
        }
        Ok(Self::new(queue))
    }

    fn save(this: &Packed<Self>, to: &mut Saver) {
        to.number(this.last_sequence().cast_unsigned());
        to.number(this.0.len() as u64);
        for (key, item) in this.iter() {
            [key, &item.encode(), &item.value].into_iter().for_each(|part| to.bytes(part));
        }
    }

    fn rewrite(this: &Packed<Self>, name: &Str, aof: &mut Aof) {
        aof.emit(APPLY, &effect(name, "new", [Word::Int(this.last_sequence())]));
        for (key, item) in this.iter() {
            aof.emit(
                APPLY,
                &effect(name, "item", [key, &item.encode(), &item.value].map(Word::Bytes)),
            );
        }
    }

    fn digest(this: &Packed<Self>, digest: &mut Digest) {
        digest.bytes(&this.last_sequence().to_le_bytes());
        for (key, item) in this.iter() {
            [key, &item.encode(), &item.value].into_iter().for_each(|part| digest.bytes(part));
        }
    }

    fn copy(this: &Packed<Self>) -> Option<Box<Packed<Self>>> {
        Some(Self::new(this.0.clone()))
    }

    fn memory(&self) -> usize {
        self.0.memory()
    }

    /// Claimed values are about to go anyway, and the trees' nodes cannot be moved.
    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        !self.0.visit_values(defrag.cursor().cast_signed(), |since, value| {
            defrag.relocate_slice(value);
            !defrag.pause_at(since.cast_unsigned() + 1)
        })
    }

    fn effort(&self) -> usize {
        self.0.len().max(1)
    }

    fn unlinked(&self, db: i32, key: &Str) {
        waiters::wake(db, key);
    }
}
