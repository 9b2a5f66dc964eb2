//! Claiming dirty keys and acknowledging them. Both work when memory is full, being the way out.

use super::effects::Operation;
use super::limits;
use super::stored::StoredQueue;
use crate::engine::entries::store::{self, Change, KeyspaceEvent};
use crate::engine::entries::write;
use crate::engine::timer::PAUSE_RETRY;
use crate::engine::waiters::{Attempt, Job, Visit};
use crate::engine::{settings, stats};
use crate::error::Result;
use crate::failpoint;
use crate::host::{self, Ctx, EventClass, Str, Value, Word};
use crate::queue::{Ack, Item, Sequence};
use crate::syntax::ClaimOptions;
use crate::time::{Millis, NEVER};
use crate::wait::Lane;

impl Job for ClaimOptions {
    fn lane(&self) -> Lane {
        Lane::Claim
    }

    fn attempt(&self, ctx: &mut Ctx, name: &Str, visit: &Visit) -> Result<Attempt> {
        failpoint::panic_at_waiter(self.wait);
        if visit.timed_out {
            return Ok(Attempt::Done { reply: Value::Array(vec![]), undo: None });
        }
        claim(ctx, name, self, visit.may_write()?, visit.now)
    }
}

pub fn claim(
    ctx: &mut Ctx,
    name: &Str,
    options: &ClaimOptions,
    may_write: bool,
    now: Millis,
) -> Result<Attempt> {
    stats::CLAIMS.add(1);
    let mut key = ctx.write(name);
    let Some(queue) = key.expect_mut::<StoredQueue>()? else {
        return Ok(Attempt::WaitUntil(NEVER));
    };
    if queue.claimable(now).next().is_none() {
        return Ok(Attempt::WaitUntil(queue.next_deadline().unwrap_or(NEVER)));
    }
    if !may_write {
        return Ok(Attempt::WaitUntil(now + PAUSE_RETRY));
    }
    let until = now + settings::lease(options.lock_ttl).ttl;
    let mut writes = Vec::new();
    let deliver = |name: &[u8], item: &Item| {
        let value = item.value.as_deref().into();
        writes.push(Value::Array(vec![name.into(), value, item.sequence.into()]));
    };
    let names = queue.change(|queue| queue.claim_batch(options.count, now, until, deliver));
    drop(key);
    stats::WB_CLAIMED.add(names.len() as u64);
    Operation::Claim.publish(
        ctx,
        name,
        [Word::Int(until)].into_iter().chain(names.iter().map(|name| Word::Bytes(name))),
    );
    Ok(Attempt::Done { reply: Value::Array(writes), undo: None })
}

/// Returns how many keys are now clean.
pub fn ack(ctx: &mut Ctx, queue: &Str, ttl: Millis, writes: &[(&Str, Sequence)]) -> Result<usize> {
    limits::check_ack(ctx.write(queue).expect::<StoredQueue>()?.map(|stored| &***stored), writes)?;
    let (mut released, mut clean) = (vec![], vec![]);
    if let Some(stored) = ctx.write(queue).expect_mut::<StoredQueue>()? {
        for &(name, sequence) in writes {
            match stored.change(|queue| queue.ack(name.bytes(), sequence)) {
                Ack::Ignored => continue,
                Ack::StillDirty => {}
                Ack::Clean(value) => clean.push((name, value)),
            }
            released.extend([Word::Str(name), Word::Int(sequence)]);
        }
    }
    if !released.is_empty() {
        Operation::Ack.publish(ctx, queue, released);
    }
    let now = host::now();
    for (name, value) in &clean {
        settle(ctx, name, value.as_deref(), now + write::draw_ttl(ttl, None));
    }
    stats::WB_CLEANED.add(clean.len() as u64);
    Ok(clean.len())
}

/// Turns a key that is now clean into an ordinary cached value. Anything else there, a lock
/// included, stems from the database as it was before this write, and has to go. So has a
/// delete's null marker, which would otherwise keep a counter from being loaded again.
fn settle(ctx: &mut Ctx, name: &Str, acknowledged: Option<&[u8]>, expiry: Millis) {
    let mut key = ctx.write(name);
    if acknowledged.is_some() && key.string() == acknowledged {
        key.set_expiry(expiry);
        drop(key);
        ctx.replicate(c"PEXPIREAT", &[Word::Str(name), Word::Int(expiry)]);
        ctx.changed(name, EventClass::Generic, c"expire");
    } else {
        drop(key);
        let now = host::now();
        // A key of a foreign type is left alone, and must not wedge the queue either.
        let _ = store::update(ctx, name, |key| {
            let invalidated = store::state(key, now)?.invalidate(0, now);
            Ok(Some(Change::keeping_value(invalidated, KeyspaceEvent::Invalidate)))
        });
    }
}
