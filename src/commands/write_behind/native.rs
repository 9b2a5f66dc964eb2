//! The queue as a native type of the server's, and its effects:
//!
//! ```text
//! CACHE.APPLY queue queue.1 write key value sequence
//! CACHE.APPLY queue queue.1 claim until key [key ...]
//! CACHE.APPLY queue queue.1 ack key sequence [key sequence ...]
//! CACHE.APPLY queue queue.1 new last-sequence            (these two in a rewritten AOF)
//! CACHE.APPLY queue queue.1 item key record value
//! ```
//!
//! An empty queue keeps its key, as a stream does: it remembers the last sequence, which must not
//! fall even if the clock does.

use std::ffi::CStr;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::commands::inspect::Fields;
use crate::commands::{apply, waiting};
use crate::error::{Error, Result};
use crate::host::{
    Aof, Argv, Class, Ctx, Defrag, Digest, KeyMut, Loader, Native, Packed, Registration, Saver,
    Str, Value, Word,
};
use crate::queue::Queue;
use crate::time::Millis;

pub const EFFECT: &[u8] = b"queue.1";

/// Atomic, because a queue may be freed on a background thread.
static BACKLOG: AtomicUsize = AtomicUsize::new(0);

/// The dirty keys of all queues.
pub fn backlog() -> usize {
    BACKLOG.load(Relaxed)
}

/// A queue that is counted in [`backlog`].
pub struct Stored(Queue);

impl Stored {
    fn new(queue: Queue) -> Box<Packed<Self>> {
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

impl Deref for Stored {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.0
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        BACKLOG.fetch_sub(self.0.len(), Relaxed);
    }
}

#[derive(Clone, Copy)]
pub enum Operation {
    Write,
    Claim,
    Ack,
}

impl Operation {
    /// Its word in an effect, and its keyspace event.
    fn names(self) -> (&'static str, &'static CStr) {
        match self {
            Self::Write => ("write", c"cache.wb.write"),
            Self::Claim => ("claim", c"cache.wb.claim"),
            Self::Ack => ("ack", c"cache.wb.ack"),
        }
    }

    /// Tells replicas, waiters and subscribers of a change to the queue.
    pub fn announce<'a>(
        self,
        ctx: &mut Ctx,
        queue: &'a Str,
        args: impl IntoIterator<Item = Word<'a>>,
    ) {
        let (word, event) = self.names();
        ctx.replicate(apply::COMMAND, &effect(queue, word, args));
        waiting::wake(ctx.db(), queue);
        ctx.changed(queue, Class::Module, event);
    }
}

fn effect<'a>(
    queue: &'a Str,
    word: &'a str,
    args: impl IntoIterator<Item = Word<'a>>,
) -> Vec<Word<'a>> {
    [Word::Str(queue), Word::Bytes(EFFECT), Word::Bytes(word.as_bytes())]
        .into_iter()
        .chain(args)
        .collect()
}

fn damaged() -> Error {
    Error::damaged("queue")
}

pub fn apply(ctx: &mut Ctx, name: &Str, args: Argv) -> Result {
    let (word, args) = args.split_first().ok_or_else(damaged)?;
    let mut key = ctx.write(name);
    if let (b"new", [last]) = (word.bytes(), args) {
        key.set_native(Stored::new(last.integer().and_then(Queue::after).ok_or_else(damaged)?));
        return Ok(());
    }
    let replay = |queue: &mut Queue| replay(queue, word.bytes(), args).ok_or_else(damaged);
    let operation = match key.expect_mut::<Stored>()? {
        Some(stored) => stored.change(replay)?,
        None => {
            let mut queue = Queue::default();
            let operation = replay(&mut queue)?;
            key.set_native(Stored::new(queue));
            operation
        }
    };
    drop(key);
    ctx.changed(name, Class::Module, operation.names().1);
    Ok(())
}

/// A damaged effect gives `None`, and changes nothing.
fn replay(queue: &mut Queue, word: &[u8], args: Argv) -> Option<Operation> {
    match (word, args) {
        (b"write", [key, value, sequence]) => {
            queue.write(key.bytes(), value.bytes(), sequence.integer()?).then_some(Operation::Write)
        }
        (b"item", [key, record, value]) => {
            queue.restore(key.bytes(), record.bytes(), value.bytes()).and(Some(Operation::Write))
        }
        (b"claim", [until, keys @ ..]) => {
            let until = until.integer().filter(|&until| until >= 0)?;
            keys.iter().try_for_each(|key| queue.get(key.bytes()).map(drop))?;
            keys.iter().for_each(|key| _ = queue.claim(key.bytes(), until));
            Some(Operation::Claim)
        }
        (b"ack", pairs) => {
            let (pairs, []) = pairs.as_chunks() else { return None };
            pairs.iter().try_for_each(|[_, sequence]| sequence.integer().map(drop))?;
            for [key, sequence] in pairs {
                queue.ack(key.bytes(), sequence.integer()?);
            }
            Some(Operation::Ack)
        }
        _ => None,
    }
}

pub fn describe(queue: &Queue, now: Millis) -> Fields {
    vec![
        ("type", "queue".into()),
        ("backlog", Value::count(queue.len())),
        ("claimed", Value::count(queue.claimed())),
        ("oldest-ms", queue.oldest().map_or(0, |sequence| (now - sequence / 1000).max(0)).into()),
        ("sequence", queue.last_sequence().into()),
    ]
}

/// In an RDB: the last sequence, the number of items, then each one's key, record and value.
impl Native for Stored {
    const NAME: &'static CStr = c"cache-wbq";
    const VERSION: i32 = Queue::VERSION;

    fn registration() -> &'static Registration {
        static REGISTRATION: Registration = Registration::new();
        &REGISTRATION
    }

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
        aof.emit(apply::COMMAND, &effect(name, "new", [Word::Int(this.last_sequence())]));
        for (key, item) in this.iter() {
            aof.emit(
                apply::COMMAND,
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
        waiting::wake(db, key);
    }
}
