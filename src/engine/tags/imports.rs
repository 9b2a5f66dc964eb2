//! Entries that an atomic slot migration brings after one of their tags has been invalidated.
//!
//! A primary sees that from its history. But the server passes the import on to replicas as it came,
//! and they trust what their primary sends. So the tag's invalidation is sent to them again.

use std::collections::BTreeMap;

use super::index;
use super::invalidate::replicate;
use crate::cache::record::Tagged;
use crate::engine::settings;
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::host::{self, Ctx, Global, OwnedStr};
use crate::tag::TagInvalidation;
use crate::time::{Millis, NEVER};

/// Each tag, and until when its values may stay as stale.
static MISSED: Global<BTreeMap<Box<[u8]>, Millis>> = Global::new(BTreeMap::new());

pub fn note(record: &Tagged) {
    let missed = |&name| Some((index::invalidated_since(record, [name])?, name));
    if let Some((stale_until, name)) = record.names.iter().filter_map(missed).min() {
        MISSED.with(|all| {
            let until = all.entry(name.into()).or_insert(stale_until);
            *until = stale_until.min(*until);
        });
        host::run_timer_by(0);
    }
}

pub fn pending() -> usize {
    MISSED.with(|all| all.len())
}

/// The timer's job. Returns when it is next needed.
pub fn tell_replicas(ctx: &Ctx, access: WriteAccess, now: Millis) -> Millis {
    match access {
        _ if pending() == 0 => return NEVER,
        WriteAccess::Paused => return now + PAUSE_RETRY,
        WriteAccess::Replica => MISSED.with(BTreeMap::clear),
        WriteAccess::Allowed => {}
    }
    let (time, hold) =
        (TimeSlice::begin(), TagInvalidation::new(0, settings::VERSION_HOLD.get(), now));
    while !time.is_over()
        && let Some((name, stale_until)) = MISSED.with(BTreeMap::pop_first)
    {
        // This node's entries must go with the replicas'. In its history, the invalidation would
        // catch every later entry of the import too.
        let invalidation = TagInvalidation { stale_until, ..hold };
        index::with(|tags| tags.invalidate_entries(&name, invalidation));
        replicate(ctx, &OwnedStr::new(&name), invalidation);
    }
    now
}
