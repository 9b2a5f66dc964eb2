//! The timer's job for tags. Entries read as invalidated from the moment that their tag is. The sweep
//! then stores that in each, which frees their memory and tells replicas and tracking clients.

use std::sync::Arc;

use super::index;
use super::invalidate::TRIM_DELAY;
use crate::cache::{Entry, State};
use crate::engine::entries::store::{self, Change, KeyspaceEvent};
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{databases, settings, stats};
use crate::host::{Ctx, Global, Key, KeyMut, OwnedStr};
use crate::tag::{Keys, Tag};
use crate::time::{Millis, NEVER};

/// Names that have been taken from a tag, or from the arrivals, and not yet visited. A key with many
/// tags is slow to remove, so even a few may not fit in one run.
static TAKEN: Global<(Option<Arc<Tag>>, Keys)> = Global::new((None, Vec::new()));

/// Returns when it is next needed.
pub fn run(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    let (age, bytes) = (settings::TAG_HISTORY.get(), settings::MAXMEMORY_TAG_HISTORY.bytes());
    let trim = index::with(|tags| tags.trim_history(age, bytes, now));
    let trim = if trim > now { trim.saturating_add(TRIM_DELAY) } else { now };
    let time = TimeSlice::begin();
    trim.min(match access {
        _ if prune(ctx, &time) => now,
        _ if pending() == 0 => NEVER,
        WriteAccess::Replica => NEVER,
        WriteAccess::Paused => now + PAUSE_RETRY,
        WriteAccess::Allowed => {
            sweep(ctx, &time, now);
            now
        }
    })
}

pub fn pending() -> usize {
    let has_others = index::has_invalid_arrivals() || TAKEN.with(|taken| !taken.1.is_empty());
    index::with(|tags| tags.sweeps_pending()).max(has_others.into())
}

/// Drops the names of keys that have gone. That writes nothing, so a replica does it too. Returns
/// whether there may be more.
fn prune(ctx: &mut Ctx, time: &TimeSlice) -> bool {
    while !time.is_over()
        && let Some((tag, keys)) = index::with(|tags| tags.next_to_prune())
    {
        for (db, name) in keys {
            ctx.select(databases::number(db));
            if !carries(&ctx.peek(&OwnedStr::new(&name)), &tag) {
                tag.remove_key(db, &name);
            }
        }
    }
    index::with(|tags| tags.has_pruning())
}

fn carries(key: &Key, tag: &Arc<Tag>) -> bool {
    key.native::<Entry>().and_then(|entry| entry.tags()).is_some_and(|tags| tags.contains(tag))
}

fn sweep(ctx: &mut Ctx, time: &TimeSlice, now: Millis) {
    let (mut tag, mut keys) = TAKEN.with(std::mem::take);
    let mut arrivals_turn = false;
    while !time.is_over() {
        if let Some((db, name)) = keys.pop() {
            visit(ctx, tag.as_ref(), db, &name, now);
        } else if pending() == 0 {
            break;
        } else if std::mem::replace(&mut arrivals_turn, false) {
            (tag, keys) = (None, index::take_invalid_arrivals());
        } else {
            (tag, keys) = index::with(|tags| tags.next_to_sweep())
                .map_or((None, Vec::new()), |(tag, keys)| (Some(tag), keys));
            arrivals_turn = true;
        }
    }
    if !keys.is_empty() {
        TAKEN.with(|taken| *taken = (tag, keys));
    }
}

/// Stores a key's state as it reads. With no `tag`, the key has arrived invalidated.
fn visit(ctx: &mut Ctx, tag: Option<&Arc<Tag>>, db: i32, name: &[u8], now: Millis) {
    ctx.select(databases::number(db));
    let owned_name = OwnedStr::new(name);
    let key = ctx.write_untouched(&owned_name);
    if let Some(tag) = tag.filter(|tag| !carries(&key, tag)) {
        return tag.remove_key(db, name);
    }
    if key.native::<Entry>().is_some_and(|entry| tag.is_none() || entry.is_changed_by_tags())
        && let Some(stored) = store_as_read(key, tag.is_none(), now)
    {
        stored.publish(ctx, &owned_name);
        stats::TAG_SWEPT.add(1);
    }
}

fn store_as_read(key: KeyMut, is_copy: bool, now: Millis) -> Option<store::Stored<'static>> {
    let mut state = store::state(&key, now).ok()?;
    if is_copy && state != State::default() {
        // It keeps what has lapsed, as its source does, so that their digests agree.
        state = store::state(&key, 0).ok()?;
    }
    store::put(key, Change::keeping_value(state, KeyspaceEvent::Invalidate)).ok()
}
