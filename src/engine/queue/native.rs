//! The queue as a native type of the server's.

use std::ffi::CStr;

use super::effects::{DELETE_KIND, KIND, damaged, effect};
use super::eviction;
use super::stored::StoredQueue;
use crate::engine::effects::APPLY;
use crate::engine::{Engine, wait};
use crate::error::Result;
use crate::host::redis::Defrag;
use crate::host::{KeyName, Loader, Native, Packed, Saver, Word};
use crate::queue::{Queue, Reallocation};

/// In an RDB: the last sequence, the number of items, then each one's key, its record, and 1
/// and its value, or 0 for a delete. Encoding 1 has no deletes, and leaves that number out.
impl Native<Engine> for StoredQueue {
    const NAME: &'static CStr = c"cache-wbq";
    const VERSION: i32 = 2;

    fn load(
        engine: &Engine,
        from: &mut impl Loader,
        name: Option<KeyName>,
        version: i32,
    ) -> Result<Box<Packed<Self>>> {
        let mut queue = Queue::after(from.number()?.cast_signed()).ok_or_else(damaged)?;
        for _ in 0..from.number()? {
            let (key, record) = (from.bytes()?, from.bytes()?);
            let value = match if version == 1 { 1 } else { from.number()? } {
                0 => None,
                1 => Some(from.bytes()?),
                _ => return Err(damaged()),
            };
            let value = value.as_ref().map(|value| value.as_ref());
            queue.restore(key.as_ref(), record.as_ref(), value).ok_or_else(damaged)?;
        }
        name.inspect(|&name| eviction::watch(engine, name));
        Ok(Self::new(&engine.backlog, queue))
    }

    fn save(_: &Engine, this: &Packed<Self>, to: &mut impl Saver) {
        to.number(this.last_sequence().cast_unsigned());
        to.number(this.len() as u64);
        for (key, item) in this.iter() {
            to.bytes(key);
            to.bytes(&item.encode());
            to.number(item.value.is_some().into());
            item.value.iter().for_each(|value| to.bytes(value));
        }
    }

    fn rewrite(_: &Engine, this: &Packed<Self>, emit: &mut dyn FnMut(&CStr, &[Word])) {
        emit(APPLY, &effect(KIND, "new", [Word::Int(this.last_sequence())]));
        for (key, item) in this.iter() {
            let (record, value) = (item.encode(), item.value.as_deref());
            let kind = if value.is_some() { KIND } else { DELETE_KIND };
            let args = [key, &record].into_iter().chain(value).map(Word::Bytes);
            emit(APPLY, &effect(kind, "item", args));
        }
    }

    fn digest(_: &Engine, this: &Packed<Self>, add: &mut dyn FnMut(&[u8])) {
        add(&this.last_sequence().to_le_bytes());
        for (key, item) in this.iter() {
            let (record, value) = (item.encode(), item.value.as_deref());
            [key, &record].into_iter().chain(value).for_each(&mut *add);
        }
    }

    fn copy(engine: &Engine, this: &Packed<Self>, _to: KeyName) -> Option<Box<Packed<Self>>> {
        Some(Self::new(&engine.backlog, Queue::clone(this)))
    }

    fn memory(&self, _name_len: usize) -> usize {
        Queue::memory(self)
    }

    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        const RESUME: u64 = 1;
        let paused = self.paused_defrag.take().filter(|_| defrag.cursor() == RESUME);
        let mut position = paused.map_or_else(Reallocation::default, |position| *position);
        self.paused_defrag = self.change(|queue| {
            defrag.reallocate(|defrag| {
                loop {
                    position = position.step(queue, |value| defrag.relocate_slice(value))?;
                    if defrag.pause_at(RESUME) {
                        return Some(Box::new(position));
                    }
                }
            })
        });
        self.paused_defrag.is_some()
    }

    fn effort(&self) -> usize {
        self.len().max(1)
    }

    fn unlinked(&self, engine: &Engine, key: KeyName) {
        eviction::unlinked(engine, key, self.len());
        wait::wake(engine, key);
    }
}
