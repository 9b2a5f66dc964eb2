//! What the doctor is told, and what it concludes.

use crate::cache::Status;
use crate::observe::{Activity, Counts, Name};
use crate::time::Millis;

pub struct Facts {
    /// How far back the counts go.
    pub span: Millis,
    pub is_replica: bool,
    pub families: Vec<FamilyFacts>,
    pub families_are_full: bool,
    pub oldest_loads: Vec<LoadFacts>,
    /// Loads whose locks have run out, and that may yet fill.
    pub overdue_loads: usize,
    pub busiest_keys: Vec<Activity>,
    pub gates: Vec<GateFacts>,
    /// The filters that were asked to guard, and why each still does not.
    pub open_guards: Vec<(Name, &'static str)>,
    pub queues: Vec<QueueFacts>,
    pub backlog: usize,
    /// Each `cache.maxmemory-*` setting, with the share of it that is in use.
    pub limits: Vec<(&'static str, f64)>,
    /// How far back the history of tags goes, if it has had to drop what it should still keep.
    pub short_tag_history: Option<Millis>,
    /// The error with which the server refuses writes, if not for memory.
    pub refuses_writes: Option<&'static str>,
    pub latest_mismatch: Option<Name>,
    /// Dirty keys, and the writes of queues, that have been evicted since the module's load.
    pub evicted_writes: u64,
    /// Values from a snapshot that is older than a crash.
    pub distrusted: usize,
    pub is_out_of_memory: bool,
    pub has_filters: bool,
    pub uses_write_behind: bool,
    pub locks_granted: u64,
    pub recent: Recent,
    pub settings: Settings,
}

pub struct FamilyFacts {
    pub name: Box<[u8]>,
    pub recent: Counts,
}

pub struct LoadFacts {
    pub db: i32,
    pub key: Name,
    pub age: Millis,
    pub client: String,
    pub waiters: usize,
    pub gate: Option<Vec<u8>>,
}

pub struct GateFacts {
    pub pattern: Vec<u8>,
    pub is_tripped: bool,
    pub is_trial: bool,
    pub has_limits: bool,
    /// Every slot is taken.
    pub is_full: bool,
    pub queued: usize,
    /// Locks granted and refused.
    pub asked: u64,
    pub would_shed: u64,
}

/// A queue with a backlog.
pub struct QueueFacts {
    pub name: Name,
    pub backlog: usize,
    pub oldest: Millis,
    pub has_worker: bool,
}

/// Server-wide counts over the span.
#[derive(Clone, Copy, Default)]
pub struct Recent {
    pub wait_timeouts: u64,
    pub waits_refused: u64,
    pub writes_over_lock: u64,
    pub fills_lagging: u64,
    pub locks_granted: u64,
    pub changes_timed_out: u64,
    /// Calls of `WBCLAIM`, even on an empty queue.
    pub claims: u64,
}

impl Recent {
    pub fn since(self, then: Self) -> Self {
        Self {
            wait_timeouts: self.wait_timeouts - then.wait_timeouts,
            waits_refused: self.waits_refused - then.waits_refused,
            writes_over_lock: self.writes_over_lock - then.writes_over_lock,
            fills_lagging: self.fills_lagging - then.fills_lagging,
            locks_granted: self.locks_granted - then.locks_granted,
            changes_timed_out: self.changes_timed_out - then.changes_timed_out,
            claims: self.claims - then.claims,
        }
    }
}

/// `None` for what the server would not tell.
pub struct Settings {
    pub maxmemory: u64,
    pub policy: String,
    pub limits_clients: Option<bool>,
    pub has_aof: Option<bool>,
    pub has_snapshots: Option<bool>,
    pub limits_queues: bool,
    pub trusts_snapshots: bool,
}

pub(super) struct Finding {
    pub problem: String,
    pub remedy: &'static str,
}

#[derive(Default)]
pub(super) struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn add(&mut self, problem: impl Into<String>, remedy: &'static str) {
        self.0.push(Finding { problem: problem.into(), remedy });
    }

    /// Adds the first few, so that one kind of trouble does not bury the others.
    pub fn add_some(&mut self, problems: impl Iterator<Item = String>, remedy: &'static str) {
        const MOST_OF_A_KIND: usize = 3;
        let mut problems = problems.fuse();
        let mut lines: Vec<_> = problems.by_ref().take(MOST_OF_A_KIND).collect();
        lines.extend(Some(problems.count()).filter(|&n| n > 0).map(|n| format!("And {n} more.")));
        if !lines.is_empty() {
            self.add(lines.join("\n"), remedy);
        }
    }
}

/// A caller that is told `busy` asks again, and would be counted twice.
pub(super) fn reads(counts: &Counts) -> u64 {
    counts.answers() - counts[Status::Busy]
}

pub(super) fn duration(time: Millis) -> String {
    match time {
        ..1000 => format!("{time} ms"),
        1000..10_000 => format!("{} s", (time / 100) as f64 / 10.0),
        10_000..600_000 => format!("{} s", time / 1000),
        _ => format!("{} min", time / 60_000),
    }
}
