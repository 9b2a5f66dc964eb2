//! The timer's job for tags. Entries read as invalidated from the moment that their tag is. The sweep
//! then stores that in each, which frees their memory and tells replicas and tracking clients.

use std::sync::Arc;

use super::invalidate::TRIM_DELAY;
use crate::cache::{Entry, State};
use crate::engine::cache::store::{self, Change, KeyspaceEvent};
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{Engine, Stat, memory};
use crate::host::{Context, Key, KeyMut, KeyName};
use crate::tag::Tag;
use crate::time::{Millis, NEVER};

/// Returns when it is next needed.
pub fn run(engine: &Engine, ctx: &mut impl Context, access: WriteAccess, now: Millis) -> Millis {
    let (age, bytes) = (
        engine.settings.tag_history.get(),
        memory::bytes(engine, &engine.settings.maxmemory_tag_history),
    );
    let trim = engine.tags.with(|tags| tags.trim_history(age, bytes, now));
    let trim = if trim > now { trim.saturating_add(TRIM_DELAY) } else { now };
    let time = TimeSlice::begin(&*engine.host);
    trim.min(match access {
        _ if prune(engine, ctx, &time) => now,
        _ if pending(engine) == 0 => NEVER,
        WriteAccess::Replica => NEVER,
        WriteAccess::Paused => now + PAUSE_RETRY,
        WriteAccess::Allowed => {
            sweep(engine, ctx, &time, now);
            now
        }
    })
}

pub fn pending(engine: &Engine) -> usize {
    let has_others = engine.sweep.with(|it| !it.arrivals.is_empty() || !it.taken.1.is_empty());
    engine.tags.with(|tags| tags.sweeps_pending()).max(has_others.into())
}

/// Drops the names of keys that have gone. That writes nothing, so a replica does it too. Returns
/// whether there may be more.
fn prune(engine: &Engine, ctx: &mut impl Context, time: &TimeSlice) -> bool {
    while !time.is_over()
        && let Some((tag, keys)) = engine.tags.with(|tags| tags.next_to_prune())
    {
        for (db, name) in keys {
            let number = engine.databases.with(|all| all.number(db));
            if !carries(&ctx.peek(KeyName::new(number, &name)), &tag) {
                tag.remove_key(db, &name);
            }
        }
    }
    engine.tags.with(|tags| tags.has_pruning())
}

fn carries(key: &impl Key, tag: &Arc<Tag>) -> bool {
    key.native::<Entry>().and_then(|entry| entry.tags()).is_some_and(|tags| tags.contains(tag))
}

fn sweep(engine: &Engine, ctx: &mut impl Context, time: &TimeSlice, now: Millis) {
    let (mut tag, mut keys) = engine.sweep.with(|sweep| std::mem::take(&mut sweep.taken));
    let mut arrivals_turn = false;
    while !time.is_over() {
        if let Some((db, name)) = keys.pop() {
            visit(engine, ctx, tag.as_ref(), db, &name, now);
        } else if pending(engine) == 0 {
            break;
        } else if std::mem::replace(&mut arrivals_turn, false) {
            (tag, keys) = (None, engine.sweep.with(|sweep| sweep.take_arrivals()));
        } else {
            (tag, keys) = engine
                .tags
                .with(|tags| tags.next_to_sweep())
                .map_or((None, Vec::new()), |(tag, keys)| (Some(tag), keys));
            arrivals_turn = true;
        }
    }
    if !keys.is_empty() {
        engine.sweep.with(|sweep| sweep.taken = (tag, keys));
    }
}

/// Stores a key's state as it reads. With no `tag`, the key is one of the arrivals.
fn visit(
    engine: &Engine,
    ctx: &mut impl Context,
    tag: Option<&Arc<Tag>>,
    db: i32,
    name: &[u8],
    now: Millis,
) {
    let text = engine.host.string(name);
    let name = KeyName { db: engine.databases.with(|all| all.number(db)), text: text.text() };
    let key = ctx.write_untouched(name);
    let is_due = match (tag, key.native::<Entry>()) {
        (Some(tag), Some(entry)) if carries(&key, tag) => {
            tag.note_entry(key.expiry());
            entry.is_changed_by_tags(key.expiry())
        }
        (Some(tag), _) => return tag.remove_key(db, name.bytes()),
        (None, entry) => entry.is_some_and(|entry| !entry.state().content.is_fresh(0)),
    };
    let stored = Some(key)
        .filter(|_| is_due)
        .and_then(|key| store_as_read(engine, key, name, tag.is_none(), now));
    if let Some(stored) = stored {
        stored.publish(engine, ctx, name);
        engine.stats.add(Stat::TagSwept, 1);
    }
    if tag.is_none() {
        store::replicate_entry(engine, ctx, name);
    }
}

fn store_as_read(
    engine: &Engine,
    key: impl KeyMut,
    name: KeyName,
    is_copy: bool,
    now: Millis,
) -> Option<store::Stored<'static>> {
    let mut state = store::state(&key, now).ok()?;
    if is_copy && state != State::default() {
        // It keeps what has lapsed, as its source does, so that their digests agree.
        state = store::state(&key, 0).ok()?;
    }
    store::put(engine, key, name, Change::keeping_value(state, KeyspaceEvent::Invalidate)).ok()
}
