//! Finding the gate of a key or of a load.

use super::breaker::Outcome;
use super::clock::Clock;
use super::one::{Gate, GateId, SlotId};
use super::spec::Spec;
use crate::syntax::Pattern;
use crate::time::{Millis, NEVER};

type Matcher = dyn Fn(&[u8]) -> Option<usize>;

#[derive(Default)]
pub struct Gates {
    /// In the order of the setting.
    gates: Vec<Gate>,
    /// Gives the position of a key's gate.
    matcher: Option<Box<Matcher>>,
    last_id: GateId,
    clock: Clock,
}

impl Gates {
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
        let patterns = self.gates.iter().map(|gate| &gate.spec.pattern);
        self.matcher = Some(Box::new(Pattern::matcher(patterns)));
    }

    /// Forgets all loads and closes all breakers. The counters stay.
    pub fn reset(&mut self) {
        self.gates.iter_mut().for_each(Gate::reset);
    }

    /// The time for the other methods. A rate is the database's, so it refills by real time, even if
    /// the clock has stood still.
    pub fn read_clock(&mut self, real: Millis, paused: bool) -> Millis {
        let behind = self.clock.stood_still();
        let now = self.clock.read(real, self.has_loads(), paused);
        let missed = self.clock.stood_still() - behind;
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

    /// What the slots take.
    pub fn memory(&self) -> usize {
        self.iter().map(|gate| gate.slots.memory()).sum()
    }

    pub fn for_key(&mut self, key: &[u8]) -> Option<&mut Gate> {
        self.gates.get_mut(self.matcher.as_ref()?(key)?)
    }

    /// The gate that gave a slot, if that is still taken. After a change of settings it need not be
    /// the key's.
    pub fn of(&self, slot: SlotId) -> Option<&Gate> {
        self.get(slot.gate).filter(|gate| gate.holds(slot))
    }

    fn swept(&mut self, slot: SlotId, now: Millis) -> Option<&mut Gate> {
        let gate = self.gates.iter_mut().find(|gate| gate.id == slot.gate)?;
        gate.sweep(now);
        Some(gate)
    }

    /// A loader is still at work. Returns false if it has been given up for dead.
    pub fn renew(&mut self, slot: SlotId, lock_ttl: Millis, now: Millis) -> bool {
        self.swept(slot, now).is_some_and(|gate| gate.extend(slot.number, lock_ttl, now))
    }

    /// At most once for each token.
    pub fn give_back(&mut self, slot: SlotId, outcome: Outcome, now: Millis) {
        if let Some(gate) = self.swept(slot, now) {
            gate.give_back(slot.number, outcome, now);
        }
    }

    /// A lock has run out, and its key is about to get another. Returns whether that gives its token
    /// back, as it does unless the gate's `timeout` keeps it.
    pub fn ran_out(&mut self, slot: SlotId, now: Millis) -> bool {
        self.swept(slot, now).is_none_or(|gate| gate.ran_out(slot.number, now))
    }

    /// Ends the loads that have been silent for too long, and returns when the next one will have.
    pub fn sweep(&mut self, now: Millis) -> Millis {
        self.gates.iter_mut().for_each(|gate| gate.sweep(now));
        self.iter().filter_map(|gate| gate.slots.next_end()).min().unwrap_or(NEVER)
    }
}
