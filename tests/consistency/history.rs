//! What the clients saw, and the check of it. Nothing here knows how the module works.
//!
//! Every write gives its row the next version. Once the invalidation after a write has been
//! acknowledged, a read that begins later must not get an older version as fresh, nor as stale
//! after the invalidation's window, which is zero for a deletion.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

/// The server rounds its clock to the millisecond, and it is not the clock that is read here.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Write {
    pub version: i64,
    /// False if it deleted the row.
    pub present: bool,
    pub began: Instant,
}

#[derive(Debug)]
pub struct Invalidation {
    pub version: i64,
    pub window: Duration,
    pub acknowledged: Instant,
}

#[derive(Clone, Copy, Debug)]
pub enum Seen {
    Fresh(i64),
    Stale(i64),
    Absent,
}

#[derive(Debug)]
pub struct Read {
    pub seen: Seen,
    pub began: Instant,
    pub ended: Instant,
}

#[derive(Default)]
pub struct Row {
    pub writes: Vec<Write>,
    pub invalidations: Vec<Invalidation>,
    pub reads: Vec<Read>,
}

#[derive(Default)]
pub struct History {
    pub rows: BTreeMap<u32, Row>,
    pub tokens: HashSet<String>,
    /// How often each thing happened, so that a run can show that it tried them all.
    pub tally: BTreeMap<&'static str, u64>,
}

impl History {
    pub fn row(&mut self, id: u32) -> &mut Row {
        self.rows.entry(id).or_default()
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// The reads that break the guarantee.
    pub fn violations(&self) -> Vec<String> {
        let of_row = |(id, row): (&u32, &Row)| -> Vec<_> {
            row.violations().map(|violation| format!("row {id}: {violation}")).collect()
        };
        self.rows.iter().flat_map(of_row).collect()
    }
}

impl Row {
    fn violations(&self) -> impl Iterator<Item = String> {
        let writes: BTreeMap<_, _> =
            self.writes.iter().map(|write| (write.version, write)).collect();
        let fresh = Floor::new(&self.invalidations, |_| Duration::ZERO);
        let stale = Floor::new(&self.invalidations, |window| {
            if window.is_zero() { window } else { window + CLOCK_SLACK }
        });
        self.reads.iter().filter_map(move |read| {
            let floor = if let Seen::Stale(_) = read.seen { &stale } else { &fresh }.at(read.began);
            // A null marker has no version, so any deletion that is recent enough explains it.
            let explains = |write: &Write| match read.seen {
                Seen::Fresh(version) | Seen::Stale(version) => write.version == version,
                Seen::Absent => !write.present,
            };
            let candidates = writes.range(floor..).map(|(_, write)| *write);
            let explained = candidates.filter(|write| write.began <= read.ended).any(explains);
            (!explained).then(|| format!("{:?} after version {floor} was invalidated", read.seen))
        })
    }
}

/// The oldest version that may be served, as it rises over time.
struct Floor(Vec<(Instant, i64)>);

impl Floor {
    fn new(invalidations: &[Invalidation], grace: impl Fn(Duration) -> Duration) -> Self {
        let step = |it: &Invalidation| (it.acknowledged + grace(it.window), it.version);
        let mut steps: Vec<_> = invalidations.iter().map(step).collect();
        steps.sort();
        for i in 1..steps.len() {
            steps[i].1 = steps[i].1.max(steps[i - 1].1);
        }
        Self(steps)
    }

    fn at(&self, time: Instant) -> i64 {
        self.0[..self.0.partition_point(|step| step.0 < time)].last().map_or(0, |step| step.1)
    }
}
