//! `AGAIN`: firing repeats, their replication and their place in the RDB.
//!
//! Replicas hold the schedule too, and fire nothing until they are promoted. Each change is sent
//! as the key's whole record, empty when nothing is left:
//!
//! ```text
//! CACHE.APPLY key again.1 record
//! CACHE.APPLY tag tag-again.1 record
//! ```

use super::invalidate;
use crate::cache::{Pending, Repeat, Schedule};
use crate::engine::change::fence;
use crate::engine::effects::{APPLY, replicas_are_behind};
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{Engine, Stat, memory, tag};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, KeyName, Loader, Saver, Word};
use crate::key::{DbKey, TAGS};
use crate::tag::TagInvalidation;
use crate::time::{Millis, NEVER};

pub const EFFECT: &[u8] = b"again.1";
pub const TAG_EFFECT: &[u8] = b"tag-again.1";

/// The most repeats to fire, or to send again, before the server gets back to its clients.
const BUDGET: usize = 512;

pub fn none_kept() -> Error {
    Error::new(
        "OOM invalidated, but no repeat was kept: pending repeats have reached cache.maxmemory-repeats",
    )
}

/// A key that has a repeat can always be given another, which takes no more memory.
pub fn add(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    delay: Millis,
    stale: Millis,
    now: Millis,
) -> Result {
    // The clock is rounded down, and a repeat must not come early.
    let (key, repeat) = (engine.filed(name), Repeat { due: now + delay + 1, stale });
    let pending = schedule(engine, |schedule| {
        let bytes = schedule.memory() + Schedule::cost(&key);
        let fits = memory::allows(engine, &engine.settings.maxmemory_repeats, bytes);
        (fits || schedule.get(&key).is_some()).then(|| schedule.add(key, repeat))
    });
    replicate(ctx, name, Some(pending.ok_or_else(none_kept)?));
    engine.host.run_timer_by(repeat.due);
    Ok(())
}

fn schedule<T>(engine: &Engine, body: impl FnOnce(&mut Schedule) -> T) -> T {
    engine.repeats.with(|repeats| body(&mut repeats.schedule))
}

pub fn count(engine: &Engine, name: KeyName) -> usize {
    schedule(engine, |it| it.get(&engine.filed(name))).map_or(0, |pending| pending.count())
}

/// Redis 7.0 leaves the schedule out of the RDB from which a new replica starts.
pub fn replica_joined(engine: &Engine) {
    if !engine.host.saves_aux() {
        engine.repeats.with(|repeats| repeats.resent_to = Some(None));
        engine.host.run_timer_by(0);
    }
}

fn replicate(ctx: &mut impl Context, name: KeyName, pending: Option<Pending>) {
    let record = pending.map(|pending| pending.encode()).unwrap_or_default();
    let (kind, db) = if name.db == TAGS { (TAG_EFFECT, 0) } else { (EFFECT, name.db) };
    ctx.replicate(APPLY, KeyName { db, ..name }, &[Word::Bytes(kind), Word::Bytes(&record)]);
}

pub fn apply(engine: &Engine, name: KeyName, args: &[impl Argument]) -> Result {
    let pending = match args {
        [record] if record.bytes().is_empty() => None,
        [record] => Some(decode(record.bytes())?),
        _ => return Err(Error::damaged("repeat")),
    };
    restore(engine, name, pending);
    Ok(())
}

fn decode(record: &[u8]) -> Result<Pending> {
    Pending::decode(record).ok_or_else(|| Error::damaged("repeat"))
}

fn restore(engine: &Engine, name: KeyName, pending: Option<Pending>) {
    schedule(engine, |schedule| schedule.set(engine.filed(name), pending));
    if !engine.host.flags().replica() {
        engine.host.run_timer_by(schedule(engine, |it| it.next_due()));
    }
}

/// Fires what is due. Returns when it is next needed.
pub fn fire(engine: &Engine, ctx: &mut impl Context, access: WriteAccess, now: Millis) -> Millis {
    let next_due = || schedule(engine, |it| it.next_due());
    if access == WriteAccess::Replica {
        return NEVER;
    }
    if access == WriteAccess::Paused {
        let resending = engine.repeats.with(|repeats| repeats.resent_to.is_some());
        return (if resending { now } else { next_due() }).max(now + PAUSE_RETRY);
    }
    // Fewer fire if they are slow: turning a string stale copies its value.
    let time = TimeSlice::begin(&*engine.host);
    for _ in (0..BUDGET).take_while(|_| !time.is_over()) {
        let Some((key, repeat, left)) = schedule(engine, |it| it.take_due(now)) else { break };
        let Some(name) = engine.present(&key) else { continue };
        // A repeat only ever changes a key that is here, so it writes nothing to a slot that has moved.
        if name.db == TAGS {
            let invalidation = TagInvalidation::new(repeat.stale, 0, now);
            tag::invalidate::invalidate(engine, ctx, name.text, invalidation);
            fence::note(engine, name, repeat.stale);
        } else {
            // An error means that the key has been put to another use, and is not ours to delete.
            let _ = invalidate::again(engine, ctx, name, repeat.stale, false, now);
        }
        replicate(ctx, name, left);
        engine.stats.add(Stat::RepeatsFired, 1);
    }
    resend(engine, ctx, now).min(next_due())
}

/// Returns when it is next needed.
fn resend(engine: &Engine, ctx: &mut impl Context, now: Millis) -> Millis {
    let Some(cursor) = engine.repeats.with(|it| it.resent_to.clone()) else { return NEVER };
    if replicas_are_behind(&*engine.host) {
        return now + PAUSE_RETRY;
    }
    let copy = |(key, pending): (&DbKey, &Pending)| (key.clone(), *pending);
    let batch: Vec<_> =
        schedule(engine, |it| it.after(cursor.as_ref()).take(BUDGET).map(copy).collect());
    for (key, pending) in &batch {
        engine.present(key).inspect(|&name| replicate(ctx, name, Some(*pending)));
    }
    engine.repeats.with(|it| it.resent_to = batch.last().map(|(key, _)| Some(key.clone())));
    now
}

/// The number of keys, then each one's database, name and record.
pub(super) fn save(engine: &Engine, to: &mut impl Saver) {
    schedule(engine, |schedule| {
        to.number(schedule.keys() as u64);
        for (key, pending) in schedule.after(None) {
            to.number(engine.databases.with(|all| all.number(key.db)) as u64);
            to.bytes(&key.name);
            to.bytes(&pending.encode());
        }
    });
}

pub(super) fn load(engine: &Engine, from: &mut impl Loader) -> Result {
    for _ in 0..from.number()? {
        let db = i32::try_from(from.number()?.cast_signed()).ok().filter(|&db| db >= TAGS);
        let db = db.ok_or_else(|| Error::damaged("repeat"))?;
        let (name, record) = (from.bytes()?, from.bytes()?);
        restore(engine, KeyName::new(db, name.as_ref()), Some(decode(record.as_ref())?));
    }
    Ok(())
}
