//! The timer's job for tags. Entries read as invalidated from the moment that their tag is. The sweep
//! then stores that in each, which frees their memory and tells replicas and tracking clients.

use std::sync::Arc;

use super::index;
use super::invalidate::TRIM_DELAY;
use crate::cache::Entry;
use crate::engine::entries::store::{self, Change, KeyspaceEvent};
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{databases, settings, stats};
use crate::host::{Ctx, KeyMut, OwnedStr};
use crate::tag::Tag;
use crate::time::{Millis, NEVER};

/// Returns when it is next needed.
pub fn run(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    let (age, bytes) = (settings::TAG_HISTORY.get(), settings::MAXMEMORY_TAG_HISTORY.bytes());
    let trim = index::with(|tags| tags.trim_history(age, bytes, now));
    let trim = if trim > now { trim.saturating_add(TRIM_DELAY) } else { now };
    trim.min(match access {
        _ if pending() == 0 => NEVER,
        WriteAccess::Replica => NEVER,
        WriteAccess::Paused => now + PAUSE_RETRY,
        WriteAccess::Allowed => {
            sweep(ctx, now);
            now
        }
    })
}

pub fn pending() -> usize {
    index::with(|tags| tags.sweeps_pending()) + usize::from(index::has_leftovers())
}

fn sweep(ctx: &mut Ctx, now: Millis) {
    let time = TimeSlice::begin();
    while pending() > 0 && !time.is_over() {
        for (db, name) in index::take_leftovers() {
            visit(ctx, None, db, &name, now);
        }
        if let Some((tag, keys)) = index::with(|tags| tags.next_to_sweep()) {
            keys.into_iter().for_each(|(db, name)| visit(ctx, Some(&tag), db, &name, now));
        }
    }
}

/// Stores a key's state as it reads, if it has come here through `tag` or is a leftover.
fn visit(ctx: &mut Ctx, tag: Option<&Arc<Tag>>, db: i32, name: &[u8], now: Millis) {
    ctx.select(databases::number(db));
    let owned_name = OwnedStr::new(name);
    let key = ctx.write_untouched(&owned_name);
    let entry = key.native::<Entry>();
    if let Some(tag) = tag
        && !entry.and_then(|entry| entry.tags()).is_some_and(|tags| tags.contains(tag))
    {
        return tag.remove_key(db, name);
    }
    if entry.is_some_and(|entry| tag.is_none() || entry.awaits_sweep())
        && let Some(stored) = store_as_read(key, now)
    {
        stored.publish(ctx, &owned_name);
        stats::TAG_SWEPT.add(1);
    }
}

fn store_as_read(key: KeyMut, now: Millis) -> Option<store::Stored<'static>> {
    let state = store::state(&key, now).ok()?;
    store::put(key, Change::keeping_value(state, KeyspaceEvent::Invalidate)).ok()
}
