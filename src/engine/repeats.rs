//! `AGAIN`: the server's one schedule of repeats, its replication and its place in the RDB.
//!
//! Replicas hold the schedule too, and fire nothing until they are promoted. Each change is sent
//! as the key's whole record, empty when nothing is left:
//!
//! ```text
//! CACHE.APPLY key again.1 record
//! CACHE.APPLY tag tag-again.1 record
//! ```

use super::effects::APPLY;
use super::entries::invalidate;
use super::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use super::{databases, settings, stats, tags};
use crate::cache::{DbKey, Pending, Repeat, Schedule};
use crate::error::{Error, Result};
use crate::host::{self, Argv, AuxData, Ctx, Global, Loader, OwnedStr, Saver, Section, Str, Word};
use crate::tag::TagInvalidation;
use crate::time::{Millis, NEVER};

pub const EFFECT: &[u8] = b"again.1";
pub const TAG_EFFECT: &[u8] = b"tag-again.1";

/// Tags belong to no database, and are filed under this number, in the RDB too.
const TAGS: i32 = -1;

/// The most repeats to fire, or to send again, before the server gets back to its clients.
const BUDGET: usize = 512;
/// Sending waits while replicas are this many bytes behind, lest their buffers overflow.
const RESEND_LAG: u64 = 1 << 20;

static SCHEDULE: Global<Schedule> = Global::new(Schedule::new());

static BEFORE_LOAD: Global<Schedule> = Global::new(Schedule::new());

/// While the schedule is being sent to replicas again: the last key sent, if any.
static RESENT_TO: Global<Option<Option<DbKey>>> = Global::new(None);

pub fn add(ctx: &Ctx, name: &Str, delay: Millis, stale: Millis, now: Millis) -> Result {
    add_in(ctx, ctx.db(), name, delay, stale, now)
}

pub fn add_for_tag(ctx: &Ctx, tag: &Str, delay: Millis, stale: Millis, now: Millis) -> Result {
    add_in(ctx, TAGS, tag, delay, stale, now)
}

pub fn none_kept() -> Error {
    Error::new(
        "OOM invalidated, but no repeat was kept: pending repeats have reached cache.maxmemory-repeats",
    )
}

/// A key that has a repeat can always be given another, which takes no more memory.
fn add_in(ctx: &Ctx, db: i32, name: &Str, delay: Millis, stale: Millis, now: Millis) -> Result {
    // The clock is rounded down, and a repeat must not come early.
    let (key, repeat) = (filed(db, name), Repeat { due: now + delay + 1, stale });
    if !read(|schedule| {
        settings::MAXMEMORY_REPEATS.allows(schedule.memory() + Schedule::cost(&key))
            || schedule.get(&key).is_some()
    }) {
        return Err(none_kept());
    }
    replicate(ctx, db, name, Some(SCHEDULE.with(|schedule| schedule.add(key, repeat))));
    host::run_timer_by(repeat.due);
    Ok(())
}

/// A key as the schedule knows it.
fn filed(db: i32, name: &Str) -> DbKey {
    DbKey::new(databases::identity(db), name.bytes())
}

pub fn count(db: i32, name: &Str) -> usize {
    read(|schedule| schedule.get(&filed(db, name))).map_or(0, |pending| pending.count())
}

pub fn read<T>(body: impl FnOnce(&Schedule) -> T) -> T {
    SCHEDULE.with(|schedule| body(schedule))
}

/// A load brings its own schedule. The old one is kept until the end, because a replica whose load
/// fails may go on with its old keys.
pub fn load_started() {
    let old = SCHEDULE.with(std::mem::take);
    BEFORE_LOAD.with(|kept| *kept = old);
}

pub fn load_ended(succeeded: bool) {
    let old = BEFORE_LOAD.with(std::mem::take);
    if !succeeded {
        SCHEDULE.with(|schedule| *schedule = old);
    }
}

/// Redis 7.0 leaves the schedule out of the RDB from which a new replica starts.
pub fn replica_joined() {
    if !AuxData::is_saved() {
        RESENT_TO.with(|cursor| *cursor = Some(None));
        host::run_timer_by(0);
    }
}

fn replicate(ctx: &Ctx, db: i32, name: &Str, pending: Option<Pending>) {
    let record = pending.map(|pending| pending.encode()).unwrap_or_default();
    let kind = if db == TAGS { TAG_EFFECT } else { EFFECT };
    ctx.replicate(APPLY, &[Word::Str(name), Word::Bytes(kind), Word::Bytes(&record)]);
}

pub fn apply(ctx: &Ctx, name: &Str, args: Argv) -> Result {
    apply_in(ctx.db(), name, args)
}

pub fn apply_for_tag(tag: &Str, args: Argv) -> Result {
    apply_in(TAGS, tag, args)
}

fn apply_in(db: i32, name: &Str, args: Argv) -> Result {
    let pending = match args {
        [record] if record.bytes().is_empty() => None,
        [record] => Some(decode(record)?),
        _ => return Err(Error::damaged("repeat")),
    };
    restore(filed(db, name), pending);
    Ok(())
}

fn decode(record: &Str) -> Result<Pending> {
    Pending::decode(record.bytes()).ok_or_else(|| Error::damaged("repeat"))
}

fn restore(key: DbKey, pending: Option<Pending>) {
    SCHEDULE.with(|schedule| schedule.set(key, pending));
    if !host::Flags::of_server().replica() {
        host::run_timer_by(read(Schedule::next_due));
    }
}

/// Fires what is due. Returns when it is next needed.
pub fn fire(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    if access == WriteAccess::Replica {
        return NEVER;
    }
    if access == WriteAccess::Paused {
        let resending = RESENT_TO.with(|cursor| cursor.is_some());
        return (if resending { now } else { read(Schedule::next_due) }).max(now + PAUSE_RETRY);
    }
    // Fewer fire if they are slow: turning a string stale copies its value.
    let time = TimeSlice::begin();
    for _ in (0..BUDGET).take_while(|_| !time.is_over()) {
        let Some((key, repeat, left)) = SCHEDULE.with(|schedule| schedule.take_due(now)) else {
            break;
        };
        if select(ctx, &key) {
            fire_one(ctx, &key, repeat, left, now);
        }
    }
    resend(ctx, now).min(read(Schedule::next_due))
}

/// Returns false if this server has no such database.
fn select(ctx: &mut Ctx, key: &DbKey) -> bool {
    key.db == TAGS || ctx.select(databases::number(key.db))
}

/// A repeat only ever changes a key that is here, so it writes nothing to a slot that has moved.
fn fire_one(ctx: &mut Ctx, key: &DbKey, repeat: Repeat, left: Option<Pending>, now: Millis) {
    let name = &OwnedStr::new(&key.name);
    if key.db == TAGS {
        tags::invalidate::invalidate(ctx, name, TagInvalidation::new(repeat.stale, 0, now));
    } else {
        // An error means that the key has been put to another use, and is not ours to delete.
        let _ = invalidate::repeat(ctx, name, repeat.stale, now);
    }
    replicate(ctx, key.db, name, left);
    stats::REPEATS_FIRED.add(1);
}

/// Returns when it is next needed.
fn resend(ctx: &mut Ctx, now: Millis) -> Millis {
    let Some(cursor) = RESENT_TO.with(|cursor| cursor.clone()) else { return NEVER };
    let lag = host::server_info(Section::Memory, c"mem_clients_slaves")
        .and_then(|bytes| bytes.parse().ok());
    if lag > Some(RESEND_LAG) {
        return now + PAUSE_RETRY;
    }
    let copy = |(key, pending): (&DbKey, &Pending)| (key.clone(), *pending);
    let batch: Vec<_> =
        read(|schedule| schedule.after(cursor.as_ref()).take(BUDGET).map(copy).collect());
    for (key, pending) in &batch {
        if select(ctx, key) {
            replicate(ctx, key.db, &OwnedStr::new(&key.name), Some(*pending));
        }
    }
    RESENT_TO.with(|cursor| *cursor = batch.last().map(|(key, _)| Some(key.clone())));
    now
}

/// The number of keys, then each one's database, name and record. Nothing at all if there are none.
pub const IN_RDB: AuxData = AuxData { save, load };

fn save(to: &mut Saver) {
    read(|schedule| {
        if schedule.keys() > 0 {
            to.number(schedule.keys() as u64);
        }
        for (key, pending) in schedule.after(None) {
            to.number(databases::number(key.db) as u64);
            to.bytes(&key.name);
            to.bytes(&pending.encode());
        }
    });
}

fn load(from: &mut Loader) -> Result {
    for _ in 0..from.number()? {
        let db = i32::try_from(from.number()?.cast_signed()).ok().filter(|&db| db >= TAGS);
        let db = db.ok_or_else(|| Error::damaged("repeat"))?;
        let (name, record) = (from.bytes()?, from.bytes()?);
        restore(filed(db, &name), Some(decode(&record)?));
    }
    Ok(())
}
