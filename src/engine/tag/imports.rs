//! Entries that an atomic slot migration brings after one of their tags has been invalidated.
//!
//! A primary sees that from its history. But the server passes the import on to replicas as it came,
//! and they trust what their primary sends. So the tag's invalidation is sent to them again.

use super::index;
use super::invalidate::replicate;
use crate::cache::record::Tagged;
use crate::engine::Engine;
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::host::Context;
use crate::tag::TagInvalidation;
use crate::time::{Millis, NEVER};

pub fn note(engine: &Engine, record: &Tagged) {
    let missed = |&name| Some((index::invalidated_since(engine, record, [name])?, name));
    if let Some((stale_until, name)) = record.names.iter().filter_map(missed).min() {
        engine.sweep.with(|sweep| {
            let until = sweep.missed.entry(name.into()).or_insert(stale_until);
            *until = stale_until.min(*until);
        });
        engine.host.run_timer_by(0);
    }
}

/// The timer's job. Returns when it is next needed.
pub fn tell_replicas(
    engine: &Engine,
    ctx: &mut impl Context,
    access: WriteAccess,
    now: Millis,
) -> Millis {
    match access {
        _ if engine.sweep.with(|sweep| sweep.missed.is_empty()) => return NEVER,
        WriteAccess::Paused => return now + PAUSE_RETRY,
        WriteAccess::Replica => engine.sweep.with(|sweep| sweep.missed.clear()),
        WriteAccess::Allowed => {}
    }
    let (time, hold) = (
        TimeSlice::begin(&*engine.host),
        TagInvalidation::new(0, engine.settings.version_hold.get(), now),
    );
    while !time.is_over()
        && let Some((name, stale_until)) = engine.sweep.with(|sweep| sweep.missed.pop_first())
    {
        // This node's entries must go with the replicas'. In its history, the invalidation would
        // catch every later entry of the import too.
        let invalidation = TagInvalidation { stale_until, ..hold };
        engine.tags.with(|tags| tags.invalidate_entries(&name, invalidation));
        replicate(ctx, name[..].into(), invalidation);
    }
    now
}
