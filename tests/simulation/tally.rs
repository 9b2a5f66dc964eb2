//! What a run has met, so that it cannot pass by doing nothing.

use std::fmt;

use cacheguard::cache::Status;
use cacheguard::mark::Safety;

use crate::episode::Episode;
use crate::event::Event::{self, *};
use crate::event::{Restart, Set};

type Test = fn(&Event) -> bool;

const OUTCOMES: &[(&str, Test)] = &[
    ("hits", |event| status(event) == Some(Status::Hit)),
    ("stale answers", |event| status(event) == Some(Status::Stale)),
    ("absent rows", |event| status(event) == Some(Status::Absent)),
    ("shed callers", |event| status(event) == Some(Status::Shed)),
    ("waits", |event| matches!(event, Parked(_))),
    ("waits that timed out", |event| {
        matches!(event, Answered { waited: true, .. }) && status(event) == Some(Status::Busy)
    }),
    ("hand-overs", |event| matches!(event, Answered { reply, .. } if reply.is_handed_over)),
    ("locks", |event| matches!(event, Granted { .. })),
    ("tokens of a pass", |event| matches!(event, Granted { token, .. } if token.is_shared())),
    ("lost locks", |event| matches!(event, Renewed { held: false, .. })),
    ("spells of full memory", |event| matches!(event, Memory(memory) if memory.is_full())),
    ("outdated fills", |event| matches!(event, Wrote(_, Some(0)))),
    ("refused writes", |event| matches!(event, Wrote(_, None))),
    ("invalidations of keys", |event| matches!(event, Invalidated { .. })),
    ("invalidations of tags", |event| matches!(event, TagInvalidated { .. })),
    ("repeats", |event| matches!(event, Repeated(_))),
    ("deletions and evictions", |event| matches!(event, Removed { .. })),
    ("stalls and pauses", |event| matches!(event, Stalled(_) | Paused(_))),
    (
        "fills with LAG that were stored",
        |event| matches!(event, Wrote(set, Some(1..)) if set.lag > 0),
    ),
    ("open changes", |event| matches!(event, Opened { .. })),
    (
        "write-throughs with CLOSE that were stored",
        |event| matches!(event, Wrote(Set { token: None, version: None, value: Some(value), .. }, Some(_)) if value.unfenced.is_none()),
    ),
    ("those with LAG", |event| matches!(event, Wrote(Set { token: None, lag: 1.., .. }, Some(_)))),
    ("safe marks", |event| matches!(event, Confirmed(_, Safety::Safe))),
    ("lost marks", |event| matches!(event, Confirmed(_, Safety::Lost))),
    ("rejections by a guard", |event| matches!(event, GuardRejected)),
    ("clean restarts", |event| matches!(event, Restarted(Restart::Shutdown))),
    ("promotions", |event| matches!(event, Restarted(Restart::Switchover | Restart::Failover))),
    ("starts from an old snapshot", |event| matches!(event, Lost { is_snapshot: true, .. })),
    ("failovers and AOFs that lost writes", |event| {
        matches!(event, Lost { is_snapshot: false, .. })
    }),
];

fn status(event: &Event) -> Option<Status> {
    if let Answered { reply, .. } = event { Some(reply.status) } else { None }
}

#[derive(Default)]
pub struct Tally {
    pub operations: u64,
    episodes: u64,
    counts: [usize; OUTCOMES.len()],
}

impl Tally {
    pub fn add(&mut self, episode: &Episode) {
        self.operations += episode.servers.operations;
        self.episodes += 1;
        for (count, (_, test)) in self.counts.iter_mut().zip(OUTCOMES) {
            *count += episode.servers.log.iter().filter(|(.., event)| test(event)).count();
        }
    }

    fn named(&self) -> impl Iterator<Item = (&'static str, usize)> {
        OUTCOMES.iter().map(|(name, _)| *name).zip(self.counts)
    }

    pub fn missing(&self) -> Vec<&'static str> {
        self.named().filter(|(_, count)| *count == 0).map(|(name, _)| name).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:>11} operations in {} episodes", self.operations, self.episodes)?;
        self.named().try_for_each(|(name, count)| write!(f, "\n{count:>11} {name}"))
    }
}
