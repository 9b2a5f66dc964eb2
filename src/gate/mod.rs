//! Gates: a rate limit, a concurrency limit and a circuit breaker for each family of keys.
//! There is no I/O here, and time is an argument.

mod breaker;
mod rate;
mod spec;

#[cfg(test)]
mod property_test;

use std::collections::{BTreeMap, BTreeSet};

pub use spec::{Limits, Spec, parse};

use crate::time::{Millis, NEVER};
use breaker::{Breaker, Epoch};
use rate::Bucket;

/// The most loads to consider for a refused caller's retry time. Beyond that, as when a limit has
/// been lowered under a flood, the time given is too early.
const LOOK_AHEAD: usize = 64;

const SWEEP_BUDGET: usize = 4096;

/// Names one load: the holder's half of its token.
pub type LoadId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    /// The token reached nobody, so the database was never asked.
    Cancelled,
}

struct Load {
    ends_at: Millis,
    /// `None` for a load whose outcome has been counted already.
    epoch: Option<Epoch>,
}

pub struct Gate {
    pub spec: Spec,
    pub granted: u64,
    pub shed: u64,
    pub failed: u64,
    bucket: Bucket,
    breaker: Breaker,
    loads: BTreeMap<LoadId, Load>,
    endings: BTreeSet<(Millis, LoadId)>,
}

impl Gate {
    fn new(spec: Spec) -> Self {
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
    fn sweep(&mut self, now: Millis) {
        for _ in 0..SWEEP_BUDGET {
            let Some(&(ends_at, id)) = self.endings.first().filter(|ending| ending.0 <= now) else {
                return;
            };
            self.end(id, Outcome::Failed, ends_at);
        }
    }

    fn admit(&mut self, id: LoadId, ends_at: Millis, now: Millis) -> Result<(), Millis> {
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

    fn begin(&mut self, id: LoadId, load: Load) {
        self.endings.insert((load.ends_at, id));
        self.loads.insert(id, load);
    }

    fn take(&mut self, id: LoadId) -> Option<Load> {
        self.loads.remove(&id).inspect(|load| _ = self.endings.remove(&(load.ends_at, id)))
    }

    fn end(&mut self, id: LoadId, outcome: Outcome, now: Millis) {
        if let Some(Load { epoch, .. }) = self.take(id) {
            self.failed += u64::from(outcome == Outcome::Failed && epoch.is_some());
            self.breaker.record(epoch, outcome, &self.spec.limits, now);
        }
    }
}

/// All gates, in the order of the setting.
#[derive(Default)]
pub struct Gates(Vec<Gate>);

impl Gates {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// A gate whose pattern is still there keeps its state.
    pub fn configure(&mut self, specs: Vec<Spec>) {
        let mut old = std::mem::take(&mut self.0);
        for spec in specs {
            let Some(index) = old.iter().position(|gate| gate.spec.prefix == spec.prefix) else {
                self.0.push(Gate::new(spec));
                continue;
            };
            let mut gate = old.swap_remove(index);
            gate.breaker.reconfigure(&gate.spec.limits, &spec.limits);
            self.0.push(Gate { spec, ..gate });
        }
    }

    /// Forgets all loads and closes all breakers. The counters stay.
    pub fn reset(&mut self) {
        for gate in &mut self.0 {
            (gate.loads, gate.endings, gate.breaker) = Default::default();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Gate> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn for_key(&mut self, key: &[u8]) -> Option<&mut Gate> {
        self.0
            .iter_mut()
            .filter(|gate| key.starts_with(&gate.spec.prefix))
            .max_by_key(|gate| gate.spec.prefix.len())
    }

    /// The gate that admitted a load, which after a change of settings need not be the key's.
    fn holding(&mut self, id: LoadId, now: Millis) -> Option<&mut Gate> {
        let gate = self.0.iter_mut().find(|gate| gate.loads.contains_key(&id))?;
        gate.sweep(now);
        Some(gate)
    }

    /// Lets a load of `key` start, or returns how long to wait.
    pub fn admit(
        &mut self,
        key: &[u8],
        id: LoadId,
        ends_at: Millis,
        now: Millis,
    ) -> Result<(), Millis> {
        self.for_key(key).map_or(Ok(()), |gate| gate.admit(id, ends_at, now))
    }

    /// Moves the end of a load. One that had been given up for dead takes a slot again.
    pub fn renew(&mut self, key: &[u8], id: LoadId, ends_at: Millis, now: Millis) {
        if let Some(gate) = self.holding(id, now) {
            let epoch = gate.take(id).and_then(|load| load.epoch);
            gate.breaker.renew(epoch, ends_at);
            gate.begin(id, Load { ends_at, epoch });
        } else if let Some(gate) = self.for_key(key) {
            gate.begin(id, Load { ends_at, epoch: None });
        }
    }

    pub fn end(&mut self, id: LoadId, outcome: Outcome, now: Millis) {
        if let Some(gate) = self.holding(id, now) {
            gate.end(id, outcome, now);
        }
    }

    /// Ends the loads that have run out, and returns when the next one does.
    pub fn sweep(&mut self, now: Millis) -> Millis {
        self.0.iter_mut().for_each(|gate| gate.sweep(now));
        self.0
            .iter()
            .filter_map(|gate| gate.endings.first())
            .map(|ending| ending.0)
            .min()
            .unwrap_or(NEVER)
    }
}
