//! Finding the gate of a key or of a load.

use super::breaker::Outcome;
use super::clock::Clock;
use super::loads::LockId;
use super::one::{Gate, GateId};
use super::spec::Spec;
use crate::syntax::Pattern;
use crate::time::{Millis, NEVER};

#[derive(Default)]
pub struct Gates {
    /// In the order of the setting.
    gates: Vec<Gate>,
    last_id: GateId,
}

impl Gates {
    pub const fn new() -> Self {
        Self { gates: Vec::new(), last_id: 0 }
    }

    /// A gate whose pattern is still there keeps its state.
    pub fn configure(&mut self, specs: Vec<Spec>) {
        let mut old = std::mem::take(&mut self.gates);
        for spec in specs {
            let Some(index) = old.iter().position(|gate| gate.spec.pattern == spec.pattern) else {
                self.last_id += 1;
                self.gates.push(Gate::new(self.last_id, spec));
                continue;
            };
            let mut gate = old.swap_remove(index);
            gate.reconfigure(spec);
            self.gates.push(gate);
        }
    }

    /// Forgets all loads and closes all breakers. The counters stay.
    pub fn reset(&mut self) {
        self.gates.iter_mut().for_each(Gate::reset);
    }

    /// The time for the other methods. A rate is the database's, so it refills by real time, even if
    /// the clock has stood still.
    pub fn read_clock(&mut self, clock: &mut Clock, real: Millis, paused: bool) -> Millis {
        let behind = clock.stood_still();
        let now = clock.read(real, self.has_loads(), paused);
        let missed = clock.stood_still() - behind;
        if missed > 0 {
            self.gates.iter_mut().for_each(|gate| gate.bucket.catch_up(missed));
        }
        now
    }

    pub fn iter(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter()
    }

    pub fn get(&self, id: GateId) -> Option<&Gate> {
        self.iter().find(|gate| gate.id == id)
    }

    pub fn is_empty(&self) -> bool {
        self.gates.is_empty()
    }

    pub fn has_loads(&self) -> bool {
        self.iter().any(|gate| gate.in_flight() > 0)
    }

    /// What the loads in flight take.
    pub fn memory(&self) -> usize {
        self.iter().map(|gate| gate.loads.memory()).sum()
    }

    pub fn for_key(&mut self, key: &[u8]) -> Option<&mut Gate> {
        Pattern::best(key, self.gates.iter_mut(), |gate| &gate.spec.pattern)
    }

    /// The gate that admitted a lock, which after a change of settings need not be the key's.
    fn holding(&mut self, lock: LockId, now: Millis) -> Option<&mut Gate> {
        let gate = self.gates.iter_mut().find(|gate| gate.loads.of(lock).is_some())?;
        gate.sweep(now);
        Some(gate)
    }

    /// A loader is still at work. Only one that still holds the lock of a `key` can bring back a
    /// load that had been given up for dead.
    pub fn renew(&mut self, key: Option<&[u8]>, lock: LockId, lock_ttl: Millis, now: Millis) {
        if !self.holding(lock, now).is_some_and(|gate| gate.extend(lock, lock_ttl, now))
            && let Some(gate) = key.and_then(|key| self.for_key(key))
        {
            gate.revive(lock, lock_ttl, now);
        }
    }

    pub fn give_back(&mut self, lock: LockId, outcome: Outcome, now: Millis) {
        if let Some(gate) = self.holding(lock, now) {
            gate.give_back(lock, outcome, now);
        }
    }

    /// A lock has run out, and its key is about to get another.
    pub fn ran_out(&mut self, lock: LockId, now: Millis) {
        if let Some(gate) = self.holding(lock, now) {
            gate.ran_out(lock, now);
        }
    }

    /// Ends the loads that have been silent for too long, and returns when the next one will have.
    pub fn sweep(&mut self, now: Millis) -> Millis {
        self.gates.iter_mut().for_each(|gate| gate.sweep(now));
        self.iter().filter_map(|gate| gate.loads.next_end()).min().unwrap_or(NEVER)
    }
}
