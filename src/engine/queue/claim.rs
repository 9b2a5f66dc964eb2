//! Claiming dirty keys and acknowledging them. Both work when memory is full, being the way out.

use super::effects::Operation;
use super::limits;
use super::stored::StoredQueue;
use crate::engine::cache::store::{self, Change, KeyspaceEvent};
use crate::engine::cache::write;
use crate::engine::change::fence;
use crate::engine::timer::PAUSE_RETRY;
use crate::engine::wait::{Attempt, Visit};
use crate::engine::{Engine, Stat};
use crate::error::Result;
use crate::failpoint;
use crate::host::{Context, EventClass, Key, KeyMut, KeyName, Value, Word};
use crate::queue::{Ack, Item, Sequence};
use crate::syntax::ClaimOptions;
use crate::time::{Millis, NEVER};

pub fn attempt(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &ClaimOptions,
    visit: &Visit,
) -> Result<Attempt> {
    failpoint::panic_at_waiter(options.wait);
    if visit.timed_out {
        return Ok(Attempt::Done(Box::new(Value::Array(vec![]))));
    }
    claim(engine, ctx, name, options, visit.may_write()?, visit.now)
}

pub fn claim(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &ClaimOptions,
    may_write: bool,
    now: Millis,
) -> Result<Attempt> {
    engine.stats.add(Stat::Claims, 1);
    let wait = |until| Ok(Attempt::Wait { until, queue_at: None });
    let mut key = ctx.write(name);
    let Some(queue) = key.expect_mut::<StoredQueue>()? else {
        return wait(NEVER);
    };
    if queue.claimable(now).next().is_none() {
        return wait(queue.next_deadline().unwrap_or(NEVER));
    }
    if !may_write {
        return wait(now + PAUSE_RETRY);
    }
    let until = now + engine.settings.lease(options.lock_ttl).ttl;
    let mut writes = Vec::new();
    let deliver = |name: &[u8], item: &Item| {
        let value = item.value.as_deref().into();
        writes.push(Value::Array(vec![name.into(), value, item.sequence.into()]));
    };
    let names = queue.change(|queue| queue.claim_batch(options.count, now, until, deliver));
    drop(key);
    engine.stats.add(Stat::WbClaimed, names.len());
    Operation::Claim.publish(
        engine,
        ctx,
        name,
        [Word::Int(until)].into_iter().chain(names.iter().map(|name| Word::Bytes(name))),
    );
    Ok(Attempt::Done(Box::new(Value::Array(writes))))
}

/// Returns how many keys are now clean.
pub fn ack(
    engine: &Engine,
    ctx: &mut impl Context,
    queue: KeyName,
    ttl: Millis,
    writes: &[(KeyName, Sequence)],
) -> Result<usize> {
    limits::check_ack(ctx.write(queue).expect::<StoredQueue>()?.map(|stored| &***stored), writes)?;
    let (mut released, mut clean) = (vec![], vec![]);
    if let Some(stored) = ctx.write(queue).expect_mut::<StoredQueue>()? {
        for &(name, sequence) in writes {
            match stored.change(|queue| queue.ack(name.bytes(), sequence)) {
                Ack::Ignored => continue,
                Ack::StillDirty => {}
                Ack::Clean(value) => clean.push((name, value)),
            }
            released.extend([Word::Str(name.text), Word::Int(sequence)]);
        }
    }
    if !released.is_empty() {
        Operation::Ack.publish(engine, ctx, queue, released);
    }
    let now = engine.host.now();
    for &(name, ref value) in &clean {
        settle(engine, ctx, name, value.as_deref(), write::draw_end(engine, ttl, None, now));
    }
    engine.stats.add(Stat::WbCleaned, clean.len());
    Ok(clean.len())
}

/// Turns a key that is now clean into an ordinary cached value. Anything else there, a lock
/// included, stems from the database as it was before this write, and has to go. So has a
/// delete's null marker, which would otherwise keep a counter from being loaded again.
fn settle(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    acknowledged: Option<&[u8]>,
    expiry: Millis,
) {
    // The row has only just changed in the database.
    fence::note(engine, name, 0);
    let mut key = ctx.write(name);
    if acknowledged.is_some() && key.string() == acknowledged {
        key.set_expiry(expiry);
        drop(key);
        if expiry == NEVER {
            ctx.replicate(c"PERSIST", name, &[]);
        } else {
            ctx.replicate(c"PEXPIREAT", name, &[Word::Int(expiry)]);
            ctx.changed(name, EventClass::Generic, c"expire");
        }
    } else {
        drop(key);
        let now = engine.host.now();
        // A key of a foreign type is left alone, and must not wedge the queue either.
        let _ = store::update(engine, ctx, name, now, |state| {
            Some(Change::keeping_value(state.invalidate(0, now), KeyspaceEvent::Invalidate))
        });
    }
}
