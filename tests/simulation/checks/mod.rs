//! The guarantees. Each check keeps its own account of the events, apart from the product's state.

mod changes;
mod freshness;
mod gates;
mod locks;
mod marks;
pub mod memory;
mod waiters;

use cacheguard::time::Millis;

use crate::event::Event;
use crate::keys::Key;
use crate::scenario::Scenario;
use crate::servers::Servers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guarantee {
    NoOldRow,
    ChangesFenceFills,
    OwnDatabase,
    NoRowBelowVersion,
    WritesInOrder,
    OldRowsEndWithTheHold,
    KeepLeavesValue,
    DropRemovesValue,
    SafeMarksAreKept,
    LostMarksSaySo,
    GuardPassesRealRows,
    OneHolder,
    OldRoundsAreVoid,
    GoodFillsAreStored,
    OneReplyByTimeout,
    HandOverToEarlierWaiters,
    AnsweredWithinTwoLoads,
    NoNeedlessWait,
    OldestFirst,
    NewestViewLoads,
    PassBelowFloor,
    GateConcurrency,
    GateRate,
    NoLeakedSlot,
    BoundedState,
    NoSpinning,
    NoPanic,
}

#[derive(Debug)]
pub struct Violation {
    pub guarantee: Guarantee,
    /// Given if the events of other keys have no bearing.
    pub key: Option<Key>,
    pub detail: String,
}

pub type Verdict = Result<(), Violation>;

pub fn ensure(
    holds: bool,
    guarantee: Guarantee,
    key: Option<Key>,
    detail: impl FnOnce() -> String,
) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { guarantee, key, detail: detail() }) }
}

/// A place in the log. It orders events within a millisecond too.
pub type Moment = usize;

pub struct Checks {
    next: Moment,
    freshness: freshness::Freshness,
    locks: locks::Locks,
    waiters: waiters::Waiters,
    gates: gates::Gates,
    changes: changes::Changes,
    marks: marks::Marks,
}

impl Checks {
    pub fn new(scenario: Scenario) -> Self {
        let (waiters, gates, changes, marks) = Default::default();
        let freshness = freshness::Freshness::new(scenario);
        Self {
            next: 0,
            freshness,
            locks: locks::Locks::new(scenario),
            waiters,
            gates,
            changes,
            marks,
        }
    }

    /// Checks the events that are new.
    pub fn read(&mut self, log: &[(Millis, u64, Event)]) -> Verdict {
        for (moment, &(now, offset, ref event)) in log.iter().enumerate().skip(self.next) {
            if let Event::Broken(guarantee) = *event {
                return ensure(false, guarantee, None, || "see the last command".into());
            }
            let began = self.waiters.view(event).map_or(moment, |view| {
                view.moment.unwrap_or_else(|| log.partition_point(|(time, ..)| *time < view.time))
            });
            let granted = self.waiters.granted(event);
            self.waiters.check(event, &self.gates, moment, now)?;
            self.freshness.check(event, &self.changes, [began, moment], offset, now)?;
            self.marks.check(event, offset)?;
            self.changes.check(event, granted, offset, now)?;
            self.locks.check(event, &self.waiters, now)?;
            self.gates.check(event, now)?;
        }
        self.next = log.len();
        Ok(())
    }

    /// Whether a change surely is still open.
    pub fn is_open(&self, key: Key, id: u32, now: Millis) -> bool {
        self.changes.of(Some(id), now).any(|change| change.key == key)
    }

    /// The servers have nothing more to do before `until`.
    pub fn at_rest(&mut self, servers: &mut Servers, until: Millis) -> Verdict {
        self.waiters.at_rest(servers, &self.gates, until)?;
        self.gates.at_rest(&servers.primary.engine, servers.now())?;
        memory::at_rest(servers)
    }
}
