//! Hands the timer's runs and the server's events to those that need them.

use super::entries::lock;
use super::observe::{families, loads};
use super::timer::WriteAccess;
use super::{databases, filters, gates, memory, plain_get, repeats, tags, waiters};
use crate::host::{self, Ctx, Event};
use crate::time::Millis;

/// Each job does a bounded amount of work, and returns when it is next needed.
pub fn on_timer(ctx: &mut Ctx, now: Millis) -> Millis {
    plain_get::warn_if_due(ctx);
    let access = WriteAccess::of(ctx);
    let undelivered = lock::release_undelivered(ctx, access, now);
    let repeats = repeats::fire(ctx, access, now);
    let tags = tags::imports::tell_replicas(ctx, access, now)
        .min(tags::sweep::run(ctx, access, now))
        .min(tags::cluster::time_out(access, now));
    // A load that has ended here makes room for a waiter.
    let gates = gates::sweep(now);
    let waiters = waiters::serve(ctx, access, now);
    let records = families::keep_time(now).min(loads::drop_silent(now));
    undelivered.min(repeats).min(tags).min(gates).min(waiters).min(records)
}

pub fn on_event(event: Event) {
    match event {
        Event::Flushed => waiters::wake_all(),
        Event::DbsSwapped(first, second) => {
            databases::swapped(first, second);
            waiters::wake_all();
        }
        Event::RoleChanged => {
            gates::reset();
            loads::forget_all();
            tags::index::role_changed();
            filters::rebuild::ROLE_CHANGES.add(1);
            waiters::wake_all();
            host::run_timer_by(0);
        }
        Event::LoadStarted => {
            repeats::load_started();
            tags::index::load_started();
        }
        Event::LoadEnded { succeeded } => repeats::load_ended(succeeded),
        Event::ReplicaOnline => repeats::replica_joined(),
        Event::ConfigChanged => {
            memory::forget_config();
            // The history of tags may have become too long.
            host::run_timer_by(0);
        }
    }
}
