//! One gate, and its loads in flight.

use std::collections::{BTreeMap, BTreeSet};

use super::breaker::{Breaker, Epoch, Outcome};
use super::rate::Bucket;
use super::spec::Spec;
use crate::time::Millis;

/// The most loads to consider for a refused caller's retry time. Beyond that, as when a limit has
/// been lowered under a flood, the time given is too early.
pub(super) const LOOK_AHEAD: usize = 64;

pub(super) const SWEEP_BUDGET: usize = 4096;

/// Names one load: the holder's half of its token.
pub type LoadId = u64;

pub(super) struct Load {
    pub ends_at: Millis,
    /// `None` for a load whose outcome has been counted already.
    pub epoch: Option<Epoch>,
}

pub struct Gate {
    pub spec: Spec,
    pub granted: u64,
    pub shed: u64,
    pub failed: u64,
    pub(super) bucket: Bucket,
    pub(super) breaker: Breaker,
    pub(super) loads: BTreeMap<LoadId, Load>,
    pub(super) endings: BTreeSet<(Millis, LoadId)>,
}

impl Gate {
    pub(super) fn new(spec: Spec) -> Self {
        Self {
            spec,
            granted: 0,
            shed: 0,
            failed: 0,
            bucket: Bucket::default(),
            breaker: Breaker::default(),
            loads: BTreeMap::new(),
            endings: BTreeSet::new(),
        }
    }

    pub fn in_flight(&self) -> usize {
        self.loads.len()
    }

    pub fn breaker_state(&self, now: Millis) -> &'static str {
        if self.spec.limits.trip.is_some() { self.breaker.state(now) } else { "off" }
    }

    pub fn is_tripped(&self) -> bool {
        !self.breaker.is_closed()
    }

    /// Fails the loads whose lock has ended without a word. If very many end together, the rest
    /// are left for the next sweep: they are judged as of their own end, and hold nobody back.
    pub(super) fn sweep(&mut self, now: Millis) {
        for _ in 0..SWEEP_BUDGET {
            let Some(&(ends_at, id)) = self.endings.first().filter(|ending| ending.0 <= now) else {
                return;
            };
            self.end(id, Outcome::Failed, ends_at);
        }
    }

    pub(super) fn admit(&mut self, id: LoadId, ends_at: Millis, now: Millis) -> Result<(), Millis> {
        self.sweep(now);
        let open_at = self.open_at(now);
        if open_at > now {
            self.shed += 1;
            return Err(open_at - now);
        }
        if let Some(rate) = self.spec.limits.rate {
            self.bucket.take(rate, now);
        }
        self.granted += 1;
        let epoch = Some(self.breaker.admit(ends_at));
        self.begin(id, Load { ends_at, epoch });
        Ok(())
    }

    /// When a caller will be admitted if nobody else comes, and no load reports back, before then.
    fn open_at(&self, now: Millis) -> Millis {
        let limits = &self.spec.limits;
        let by_rate = limits.rate.map_or(now, |rate| self.bucket.ready_at(rate, now));
        let surplus =
            limits.concurrency.and_then(|limit| self.loads.len().checked_sub(limit as usize));
        let by_slots = surplus
            .and_then(|surplus| self.endings.iter().nth(surplus.min(LOOK_AHEAD)))
            .map_or(now, |ending| ending.0);
        let earliest = by_rate.max(by_slots);
        // The loads that run out meanwhile are failures, which may trip the breaker.
        let mut breaker = self.breaker.clone();
        let running_out = self.endings.iter().take_while(|ending| ending.0 <= earliest);
        for &(ends_at, id) in running_out.take(LOOK_AHEAD + 1) {
            if limits.trip.is_none() || !breaker.is_closed() {
                break;
            }
            breaker.record(self.loads[&id].epoch, Outcome::Failed, limits, ends_at);
        }
        earliest.max(breaker.admits_at(limits))
    }

    pub(super) fn begin(&mut self, id: LoadId, load: Load) {
        self.endings.insert((load.ends_at, id));
        self.loads.insert(id, load);
    }

    pub(super) fn take(&mut self, id: LoadId) -> Option<Load> {
        self.loads.remove(&id).inspect(|load| _ = self.endings.remove(&(load.ends_at, id)))
    }

    pub(super) fn end(&mut self, id: LoadId, outcome: Outcome, now: Millis) {
        if let Some(Load { epoch, .. }) = self.take(id) {
            self.failed += u64::from(outcome == Outcome::Failed && epoch.is_some());
            self.breaker.record(epoch, outcome, &self.spec.limits, now);
        }
    }
}
