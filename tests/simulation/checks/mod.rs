//! The guarantees. Each check keeps its own account of the events, apart from the product's state.

mod freshness;
mod gates;
mod locks;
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
    OwnDatabase,
    NoRowBelowVersion,
    WritesInOrder,
    OneHolder,
    GoodFillsAreStored,
    OneReplyByTimeout,
    HandOverToEarlierWaiters,
    AnsweredWithinTwoLoads,
    NoNeedlessWait,
    OldestFirst,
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
type Moment = usize;

pub struct Checks {
    next: Moment,
    freshness: freshness::Freshness,
    locks: locks::Locks,
    waiters: waiters::Waiters,
    gates: gates::Gates,
}

impl Checks {
    pub fn new(scenario: Scenario) -> Self {
        let (waiters, gates) = Default::default();
        let freshness = freshness::Freshness::new();
        Self { next: 0, freshness, locks: locks::Locks::new(scenario), waiters, gates }
    }

    /// Checks the events that are new.
    pub fn read(&mut self, log: &[(Millis, Event)]) -> Verdict {
        for (moment, &(now, ref event)) in log.iter().enumerate().skip(self.next) {
            let began = self.waiters.began(event).unwrap_or(moment);
            self.waiters.check(event, &self.gates, moment, now)?;
            self.freshness.check(event, began, moment, now)?;
            self.locks.check(event, now)?;
            self.gates.check(event, now)?;
        }
        self.next = log.len();
        Ok(())
    }

    /// The servers have nothing more to do before `until`.
    pub fn at_rest(&mut self, servers: &mut Servers, until: Millis) -> Verdict {
        self.waiters.at_rest(servers, &self.gates, until)?;
        self.gates.at_rest(&servers.primary.engine, servers.now())?;
        memory::at_rest(servers)
    }
}
