//! Counting by family and by key, and the periods in which that is done.

use super::observations::{Observations, Watched, counters};
use crate::cache::Status;
use crate::doctor::Recent;
use crate::engine::Engine;
use crate::host::KeyName;
use crate::observe::{Activity, Counts, Families, KeyEvent, PERIOD};
use crate::time::Millis;

/// Forgets all that has been counted.
pub fn reset(engine: &Engine) {
    engine.families.with(Families::reset);
    engine.audit.findings.with(|findings| findings.forget_mismatches());
    let mut new = Observations::new(engine.random(), engine.host.monotonic(), &engine.stats);
    engine.observations.with(|old| {
        new.watched[Watched::Queues as usize].append(&mut old.watched[Watched::Queues as usize]);
        *old = new;
    });
}

#[inline(always)]
pub fn answered(engine: &Engine, key: KeyName, status: Status) {
    engine.stats.answered(status);
    engine.families.with(
        #[inline(always)]
        |families| families.count(key.bytes(), |counts| counts[status] += 1),
    );
}

#[inline]
pub fn count(engine: &Engine, key: KeyName, add: impl FnOnce(&mut Counts)) {
    engine.families.with(|families| families.count(key.bytes(), add));
}

pub fn note(engine: &Engine, key: KeyName, event: KeyEvent) {
    engine.observations.with(|it| it.top.note(key.db, key.bytes(), event));
}

pub fn busiest_keys(engine: &Engine, count: usize) -> Vec<Activity> {
    engine.observations.with(|it| it.top.busiest(count))
}

/// How far back the recent counts go, and the server's own over that time.
pub fn recent(engine: &Engine) -> (Millis, Recent) {
    let [(began, then), _] = engine.observations.with(|it| it.periods);
    (engine.host.monotonic() - began, counters(&engine.stats).since(then))
}

/// The timer's job. Returns when it is next needed.
pub fn keep_time(engine: &Engine, wall_clock: Millis) -> Millis {
    let now = engine.host.monotonic();
    engine.observations.with(|Observations { top, periods: [last, this], .. }| {
        if now >= this.0 + PERIOD {
            *last = std::mem::replace(this, (now, counters(&engine.stats)));
            engine.families.with(Families::end_period);
            top.end_period();
        }
        wall_clock + this.0 + PERIOD - now
    })
}
