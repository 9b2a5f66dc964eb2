//! The settings and the workload of one episode. They differ widely between episodes, because a
//! fault that is always frequent hides the bugs that need a quiet spell.

use cacheguard::time::{HOUR, Millis};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::keys::{Family, ROWS};

/// Unlike `StdRng`, it gives the same numbers on every platform and in every release.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

pub fn one_of<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

pub const DATABASES: i32 = 3;
/// How long a pass lasts that the engine begins by itself.
pub const PASS: Millis = 20;
/// A limit on memory that is never reached.
const AMPLE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    /// The share of `maxmemory`.
    pub used: f64,
    pub evicts: bool,
}

impl Memory {
    pub fn draw(random: &mut Random) -> Self {
        Self { used: one_of(random, &[0.1, 0.1, 0.8, 0.97, 1.01]), evicts: random.random_bool(0.7) }
    }

    pub fn is_evicting(self) -> bool {
        self.evicts && self.used >= 0.95
    }

    pub fn is_full(self) -> bool {
        self.used > 1.0 && !self.evicts
    }
}

/// A time that a client chooses is the longest that it does.
#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub databases: i32,
    pub rows: usize,
    pub readers: usize,
    pub writers: usize,
    pub between_reads: Millis,
    pub between_writes: Millis,
    pub between_faults: Millis,
    pub query_time: Millis,
    pub replica_lag: Millis,
    /// The share of loads that fail, die or pass.
    pub trouble: f64,
    /// The share of invalidations that have a `STALE` window.
    pub soft: f64,
    /// The share of readers that have a view, and so send `LAG`.
    pub in_transaction: f64,
    /// The share of writers that open a change.
    pub announced: f64,
    pub open: Millis,
    /// The share of a writer's steps that a restart follows at once.
    pub restarts_after_writes: f64,
    pub replication_lag: Millis,
    pub has_aof: bool,
    pub ttl: Millis,
    pub lock_ttl: Millis,
    pub wait: Millis,
    pub late_fill: Millis,
    pub hold: Millis,
    pub history_age: Millis,
    pub history_bytes: u64,
    pub waiters_bytes: u64,
    pub gates_bytes: u64,
    pub repeats_bytes: u64,
    pub changes_bytes: u64,
    pub floors_bytes: u64,
    /// The chance that a job of the timer finds its time slice over.
    pub slowness: f64,
    /// False for Redis 7.0.
    pub saves_aux: bool,
}

impl Scenario {
    pub fn draw(random: &mut Random) -> Self {
        Self {
            databases: one_of(random, &[1, 2, DATABASES]),
            rows: one_of(random, &[1, 2, 4, ROWS]),
            readers: one_of(random, &[3, 8, 24]),
            writers: one_of(random, &[1, 2, 4]),
            between_reads: one_of(random, &[1, 5, 30]),
            between_writes: one_of(random, &[3, 30, 300]),
            between_faults: one_of(random, &[30, 300, 3000]),
            query_time: one_of(random, &[1, 10, 40]),
            replica_lag: one_of(random, &[5, 50, 500]),
            trouble: one_of(random, &[0.01, 0.1, 0.5]),
            soft: one_of(random, &[0.0, 0.5, 1.0]),
            in_transaction: one_of(random, &[0.0, 0.3, 0.9]),
            announced: one_of(random, &[0.0, 0.5, 1.0]),
            restarts_after_writes: one_of(random, &[0.0, 0.0, 0.03]),
            open: one_of(random, &[5, 50, 500]),
            replication_lag: one_of(random, &[0, 5, 200]),
            has_aof: random.random(),
            ttl: one_of(random, &[10, 100, 2000]),
            lock_ttl: one_of(random, &[8, 60, 300]),
            wait: one_of(random, &[10, 100, 1500]),
            late_fill: one_of(random, &[0, 20, 500]),
            hold: one_of(random, &[0, 30, 300]),
            history_age: one_of(random, &[0, 20, HOUR, HOUR]),
            history_bytes: one_of(random, &[1, 300, AMPLE, AMPLE]),
            waiters_bytes: one_of(random, &[50_000, 200_000, AMPLE]),
            gates_bytes: one_of(random, &[700, AMPLE, AMPLE]),
            repeats_bytes: one_of(random, &[500, AMPLE]),
            changes_bytes: one_of(random, &[500, AMPLE, AMPLE]),
            floors_bytes: one_of(random, &[500, AMPLE, AMPLE]),
            slowness: one_of(random, &[0.0, 0.3, 0.8]),
            saves_aux: random.random_bool(0.7),
        }
    }

    pub fn limits_floors(&self) -> bool {
        self.floors_bytes < AMPLE
    }

    /// Whether a change may be kept coarsely, and so void other keys' fills.
    pub fn limits_changes(&self) -> bool {
        self.changes_bytes < AMPLE
    }

    /// Whether the history of tags may be trimmed during a load.
    pub fn forgets_tags(&self) -> bool {
        self.history_age < HOUR || self.history_bytes < AMPLE
    }
}

/// A value for `cache.gates`.
pub fn draw_gates(random: &mut Random) -> String {
    const LIMITS: [&[&str]; 6] = [
        &["", " concurrency=1", " concurrency=2", " concurrency=4"],
        &["", "", " rate=5", " rate=40"],
        &["", " queue=2", " queue=100"],
        &["", "", " timeout=50ms"],
        &["", "", " trip=50% min-loads=3 window=200ms cooldown=40ms"],
        &["", "", "", "", "", " enforce=no"],
    ];
    let gates = Family::ALL.into_iter().filter_map(|family| {
        let limits = LIMITS.map(|choices| one_of(random, choices)).concat();
        random.random_bool(0.7).then(|| format!("{}*{limits}", family.prefix()))
    });
    gates.collect::<Vec<_>>().join("; ")
}
