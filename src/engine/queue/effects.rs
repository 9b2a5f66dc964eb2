//! The queue's effects:
//!
//! ```text
//! CACHE.APPLY queue queue.1 write key value sequence
//! CACHE.APPLY queue queue.2 write key sequence           (a delete)
//! CACHE.APPLY queue queue.1 claim until key [key ...]
//! CACHE.APPLY queue queue.1 ack key sequence [key sequence ...]
//! CACHE.APPLY queue queue.1 new last-sequence            (these three in a rewritten AOF)
//! CACHE.APPLY queue queue.1 item key record value
//! CACHE.APPLY queue queue.2 item key record              (a delete)
//! ```
//!
//! An empty queue keeps its key, as a stream does: it remembers the last sequence, which must not
//! fall even if the clock does.

use std::ffi::CStr;

use super::eviction;
use super::stored::StoredQueue;
use crate::engine::effects::APPLY;
use crate::engine::{Engine, wait};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, EventClass, Key, KeyMut, KeyName, Word};
use crate::queue::Queue;

pub const KIND: &[u8] = b"queue.1";
pub const DELETE_KIND: &[u8] = b"queue.2";

#[derive(Clone, Copy)]
pub enum Operation {
    Write,
    Delete,
    Claim,
    Ack,
}

impl Operation {
    /// The kind of its effect, its word there, and its keyspace event.
    fn names(self) -> (&'static [u8], &'static str, &'static CStr) {
        match self {
            Self::Write => (KIND, "write", c"cache.wb.write"),
            Self::Delete => (DELETE_KIND, "write", c"cache.wb.write"),
            Self::Claim => (KIND, "claim", c"cache.wb.claim"),
            Self::Ack => (KIND, "ack", c"cache.wb.ack"),
        }
    }

    /// Tells replicas, waiters and subscribers of a change to the queue.
    pub fn publish<'a>(
        self,
        engine: &Engine,
        ctx: &mut impl Context,
        queue: KeyName,
        args: impl IntoIterator<Item = Word<'a>>,
    ) {
        let (kind, word, event) = self.names();
        ctx.replicate(APPLY, queue, &effect(kind, word, args));
        wait::wake(engine, queue);
        ctx.changed(queue, EventClass::Module, event);
    }
}

pub(super) fn effect<'a>(
    kind: &'a [u8],
    word: &'a str,
    args: impl IntoIterator<Item = Word<'a>>,
) -> Vec<Word<'a>> {
    [Word::Bytes(kind), Word::Bytes(word.as_bytes())].into_iter().chain(args).collect()
}

pub(super) fn damaged() -> Error {
    Error::damaged("queue")
}

pub fn apply(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    kind: &[u8],
    args: &[impl Argument],
) -> Result {
    let (word, args) = args.split_first().ok_or_else(damaged)?;
    let mut key = ctx.write(name);
    if let (KIND, b"new", [last]) = (kind, word.bytes(), args) {
        key.set_native(StoredQueue::new(
            &engine.backlog,
            last.text().integer().and_then(Queue::after).ok_or_else(damaged)?,
        ));
        return Ok(());
    }
    let replay = |queue: &mut Queue| replay(queue, kind, word.bytes(), args).ok_or_else(damaged);
    let is_new = key.native::<StoredQueue>().is_none_or(|queue| queue.is_empty());
    let operation = match key.expect_mut::<StoredQueue>()? {
        Some(stored) => stored.change(replay)?,
        None => {
            let mut queue = Queue::default();
            let operation = replay(&mut queue)?;
            key.set_native(StoredQueue::new(&engine.backlog, queue));
            operation
        }
    };
    drop(key);
    if is_new {
        eviction::watch(engine, name);
    }
    ctx.changed(name, EventClass::Module, operation.names().2);
    Ok(())
}

/// A damaged effect gives `None`, and changes nothing.
fn replay(
    queue: &mut Queue,
    kind: &[u8],
    word: &[u8],
    args: &[impl Argument],
) -> Option<Operation> {
    match (kind, word, args) {
        (KIND, b"write", [key, value, sequence]) => queue
            .write(key.bytes(), Some(value.bytes()), sequence.text().integer()?)
            .then_some(Operation::Write),
        (DELETE_KIND, b"write", [key, sequence]) => {
            queue.write(key.bytes(), None, sequence.text().integer()?).then_some(Operation::Delete)
        }
        (KIND, b"item", [key, record, value]) => queue
            .restore(key.bytes(), record.bytes(), Some(value.bytes()))
            .and(Some(Operation::Write)),
        (DELETE_KIND, b"item", [key, record]) => {
            queue.restore(key.bytes(), record.bytes(), None).and(Some(Operation::Delete))
        }
        (KIND, b"claim", [until, keys @ ..]) => {
            let until = until.text().integer().filter(|&until| until >= 0)?;
            keys.iter().try_for_each(|key| queue.get(key.bytes()).map(drop))?;
            keys.iter().for_each(|key| _ = queue.claim(key.bytes(), until));
            Some(Operation::Claim)
        }
        (KIND, b"ack", pairs) => {
            let (pairs, []) = pairs.as_chunks() else { return None };
            pairs.iter().try_for_each(|[_, sequence]| sequence.text().integer().map(drop))?;
            for [key, sequence] in pairs {
                queue.ack(key.bytes(), sequence.text().integer()?);
            }
            Some(Operation::Ack)
        }
        _ => None,
    }
}
