//! Writing through a queue. Both keys are checked before either is changed.

use std::time::UNIX_EPOCH;

use super::effects::Operation;
use super::limits;
use super::stored::StoredQueue;
use crate::cache::Content;
use crate::engine::entries::store::{self, Change, KeyspaceEvent};
use crate::engine::observe::watched;
use crate::engine::{memory, stats};
use crate::error::{Error, Result};
use crate::host::{Ctx, OwnedStr, Str, Word};
use crate::time::NEVER;

/// With no value, the row is to be deleted.
pub fn set(ctx: &mut Ctx, queue: &Str, name: &Str, value: Option<&Str>) -> Result {
    check(ctx, queue, name)?;
    write(ctx, queue, name, value)
}

/// Returns the sum, or `None` if there is no value to add to.
pub fn increment(ctx: &mut Ctx, queue: &Str, name: &Str, increment: i64) -> Result<Option<i64>> {
    check(ctx, queue, name)?;
    // The pending value comes first: the key may have been deleted, or refilled from the database.
    let pending = ctx
        .write(queue)
        .native::<StoredQueue>()
        .and_then(|queue| Some(queue.get(name.bytes())?.value.as_deref().map_or(Ok(0), integer)));
    let Some(current) = pending.or_else(|| store::fresh_value(&ctx.write(name)).map(integer))
    else {
        return Ok(None);
    };
    let sum = current?
        .checked_add(increment)
        .ok_or_else(|| Error::new("ERR increment or decrement would overflow"))?;
    write(ctx, queue, name, Some(&OwnedStr::from_integer(sum)))?;
    Ok(Some(sum))
}

/// As strict as `INCRBY`.
fn integer(value: &[u8]) -> Result<i64> {
    let number = (value.len() <= 20).then(|| OwnedStr::new(value).integer()).flatten();
    number.ok_or_else(|| Error::new("ERR value is not an integer or out of range"))
}

fn check(ctx: &mut Ctx, queue: &Str, name: &Str) -> Result {
    if queue.bytes() == name.bytes() {
        return Err(Error::new("ERR queue and key must be different keys"));
    }
    if ctx.flags().evicts() && memory::config().evicts_any_key {
        return Err(Error::new(
            "ERR maxmemory-policy allkeys-* could evict unflushed writes: use volatile-* or noeviction",
        ));
    }
    ctx.write(queue).expect::<StoredQueue>()?;
    store::entry(&ctx.write(name)).map(drop)
}

fn write(ctx: &mut Ctx, queue: &Str, name: &Str, value: Option<&Str>) -> Result {
    let micros = UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
    let (mut key, bytes) = (ctx.write(queue), value.map(Str::bytes));
    let pending = || key.native::<StoredQueue>()?.get(name.bytes());
    limits::check_write(name.bytes().len(), bytes.map_or(0, <[u8]>::len), pending)?;
    let stored = StoredQueue::open_or_create(&mut key)?;
    let was_empty = stored.is_empty();
    let sequence = stored.change(|queue| {
        let sequence = queue.next_sequence(micros);
        queue.write(name.bytes(), bytes, sequence).then_some(sequence)
    });
    drop(key);
    if was_empty {
        watched::QUEUES.add(ctx.db(), queue);
    }
    let sequence = sequence.ok_or_else(|| Error::new("ERR the queue has run out of sequences"))?;
    let (operation, content) = match value {
        Some(_) => (Operation::Write, Content::plain(NEVER)),
        None => (Operation::Delete, Content::Null { gone_at: NEVER }),
    };
    let args = [name].into_iter().chain(value).map(Word::Str).chain([Word::Int(sequence)]);
    operation.publish(ctx, queue, args);
    stats::WB_WRITES.add(1);
    let dirty = Change { state: content.into(), value, event: KeyspaceEvent::Set };
    store::update(ctx, name, |_| Ok(Some(dirty))).map(drop)
}
