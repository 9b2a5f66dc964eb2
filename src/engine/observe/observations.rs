//! What is kept for operators, apart from the counts.

use std::collections::BTreeSet;

use crate::doctor::Recent;
use crate::engine::stats::{Stat, Stats};
use crate::key::DbKey;
use crate::observe::Top;
use crate::time::Millis;

/// Keys that the doctor should look at, as it cannot search for them.
#[derive(Clone, Copy)]
pub enum Watched {
    /// Filters that were asked to guard and could not.
    OpenGuards,
    /// Queues that have had a backlog.
    Queues,
}

pub struct Observations {
    pub(super) top: Top,
    /// When the last period began and when this one did, on the monotonic clock, with the server's
    /// counters at those times.
    pub(super) periods: [(Millis, Recent); 2],
    pub(super) watched: [BTreeSet<DbKey>; 2],
    /// The hash of the last queue to leave its key, and its backlog.
    pub last_queue: (u64, usize),
    /// When the eviction of a dirty key may next be logged.
    pub next_warning: Millis,
}

impl Observations {
    pub fn new(seed: u64, now: Millis, stats: &Stats) -> Self {
        Self {
            top: Top::new(seed),
            periods: [(now, counters(stats)); 2],
            watched: Default::default(),
            last_queue: (0, 0),
            next_warning: 0,
        }
    }
}

pub(super) fn counters(stats: &Stats) -> Recent {
    Recent {
        wait_timeouts: stats.get(Stat::ReadTimeouts),
        waits_refused: stats.get(Stat::WaitsRefused),
        writes_over_lock: stats.get(Stat::WritesOverLock),
        fills_lagging: stats.get(Stat::FillsLagging),
        locks_granted: stats.get(Stat::LocksGranted),
        changes_timed_out: stats.get(Stat::ChangesTimedOut),
        claims: stats.get(Stat::Claims),
    }
}
