//! Writing through a queue. Both keys are checked before either is changed.

use super::effects::Operation;
use super::stored::StoredQueue;
use super::{eviction, limits};
use crate::cache::Content;
use crate::engine::cache::store::{self, Change, KeyspaceEvent};
use crate::engine::change::fence;
use crate::engine::recovery::distrust;
use crate::engine::{Engine, Stat, memory};
use crate::error::{Error, Result};
use crate::host::{Context, Key, KeyName, Str, Word};
use crate::time::NEVER;

/// With no value, the row is to be deleted.
pub fn set(
    engine: &Engine,
    ctx: &mut impl Context,
    queue: KeyName,
    name: KeyName,
    value: Option<Str>,
) -> Result {
    check(engine, ctx, queue, name)?;
    write(engine, ctx, queue, name, value)
}

/// Returns the sum, or `None` if there is no value to add to.
pub fn increment(
    engine: &Engine,
    ctx: &mut impl Context,
    queue: KeyName,
    name: KeyName,
    increment: i64,
) -> Result<Option<i64>> {
    check(engine, ctx, queue, name)?;
    // The pending value comes first: the key may have been deleted, or refilled from the database.
    let pending = ctx
        .write(queue)
        .native::<StoredQueue>()
        .and_then(|queue| Some(queue.get(name.bytes())?.value.as_deref().map_or(Ok(0), integer)));
    let Some(current) = pending.or_else(|| {
        store::fresh_value(engine, &ctx.write(name))
            .filter(|_| !distrust::applies_to(engine, name))
            .map(integer)
    }) else {
        return Ok(None);
    };
    let sum = current?
        .checked_add(increment)
        .ok_or_else(|| Error::new("ERR increment or decrement would overflow"))?;
    write(engine, ctx, queue, name, Some(sum.to_string().as_bytes().into()))?;
    Ok(Some(sum))
}

/// As strict as `INCRBY`.
fn integer(value: &[u8]) -> Result<i64> {
    let number = Some(value).filter(|it| it.len() <= 20).and_then(|it| Str::from(it).integer());
    let number = number.filter(|number| number.to_string().as_bytes() == value);
    number.ok_or_else(|| Error::new("ERR value is not an integer or out of range"))
}

fn check(engine: &Engine, ctx: &mut impl Context, queue: KeyName, name: KeyName) -> Result {
    if queue.bytes() == name.bytes() {
        return Err(Error::new("ERR queue and key must be different keys"));
    }
    let flags = ctx.flags();
    if !flags.has_aof() && !engine.settings.write_behind_volatile.get() {
        return Err(Error::new(
            "ERR without an AOF a crash would lose unflushed writes: set appendonly yes, or accept \
             that with cache.write-behind-volatile yes",
        ));
    }
    if flags.evicts() && memory::config(engine).evicts_any_key {
        return Err(Error::new(
            "ERR maxmemory-policy allkeys-* could evict unflushed writes: use volatile-* or noeviction",
        ));
    }
    ctx.write(queue).expect::<StoredQueue>()?;
    store::entry(&ctx.write(name)).map(drop)
}

fn write(
    engine: &Engine,
    ctx: &mut impl Context,
    queue: KeyName,
    name: KeyName,
    value: Option<Str>,
) -> Result {
    let micros = engine.host.unix_micros();
    let (mut key, bytes) = (ctx.write(queue), value.map(Str::bytes));
    let pending = || key.native::<StoredQueue>()?.get(name.bytes());
    limits::check_write(engine, name.bytes().len(), bytes.map_or(0, <[u8]>::len), pending)?;
    let stored = StoredQueue::open_or_create(&engine.backlog, &mut key)?;
    let was_empty = stored.is_empty();
    let sequence = stored.change(|queue| {
        let sequence = queue.next_sequence(micros);
        queue.write(name.bytes(), bytes, sequence).then_some(sequence)
    });
    drop(key);
    if was_empty {
        eviction::watch(engine, queue);
    }
    let sequence = sequence.ok_or_else(|| Error::new("ERR the queue has run out of sequences"))?;
    let (operation, content) = match value {
        Some(_) => (Operation::Write, Content::plain(NEVER)),
        None => (Operation::Delete, Content::Null { gone_at: NEVER }),
    };
    let args = [name.text].into_iter().chain(value).map(Word::Str).chain([Word::Int(sequence)]);
    operation.publish(engine, ctx, queue, args);
    engine.stats.add(Stat::WbWrites, 1);
    fence::note(engine, name, 0);
    let dirty = Change { state: content.into(), value, event: KeyspaceEvent::Set };
    let stored = store::put(engine, ctx.write(name), name, dirty)?;
    stored.publish(engine, ctx, name);
    Ok(())
}
