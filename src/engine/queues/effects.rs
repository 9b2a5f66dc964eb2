//! The queue's effects:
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

use super::stored::StoredQueue;
use crate::engine::effects::APPLY;
use crate::engine::waiters;
use crate::error::{Error, Result};
use crate::host::{Argv, Ctx, EventClass, Str, Word};
use crate::queue::Queue;

pub const KIND: &[u8] = b"queue.1";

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
    pub fn publish<'a>(
        self,
        ctx: &mut Ctx,
        queue: &'a Str,
        args: impl IntoIterator<Item = Word<'a>>,
    ) {
        let (word, event) = self.names();
        ctx.replicate(APPLY, &effect(queue, word, args));
        waiters::wake(ctx.db(), queue);
        ctx.changed(queue, EventClass::Module, event);
    }
}

pub(super) fn effect<'a>(
    queue: &'a Str,
    word: &'a str,
    args: impl IntoIterator<Item = Word<'a>>,
) -> Vec<Word<'a>> {
    [Word::Str(queue), Word::Bytes(KIND), Word::Bytes(word.as_bytes())]
        .into_iter()
        .chain(args)
        .collect()
}

pub(super) fn damaged() -> Error {
    Error::damaged("queue")
}

pub fn apply(ctx: &mut Ctx, name: &Str, args: Argv) -> Result {
    let (word, args) = args.split_first().ok_or_else(damaged)?;
    let mut key = ctx.write(name);
    if let (b"new", [last]) = (word.bytes(), args) {
        key.set_native(StoredQueue::new(
            last.integer().and_then(Queue::after).ok_or_else(damaged)?,
        ));
        return Ok(());
    }
    let replay = |queue: &mut Queue| replay(queue, word.bytes(), args).ok_or_else(damaged);
    let operation = match key.expect_mut::<StoredQueue>()? {
        Some(stored) => stored.change(replay)?,
        None => {
            let mut queue = Queue::default();
            let operation = replay(&mut queue)?;
            key.set_native(StoredQueue::new(queue));
            operation
        }
    };
    drop(key);
    ctx.changed(name, EventClass::Module, operation.names().1);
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
