//! Finding the gate of a key or of a load.

use super::breaker::Outcome;
use super::one::{Gate, Load, LoadId};
use super::spec::Spec;
use crate::time::{Millis, NEVER};

/// All gates, in the order of the setting.
#[derive(Default)]
pub struct Gates(pub(super) Vec<Gate>);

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

    /// What the loads in flight take.
    pub fn memory(&self) -> usize {
        /// As measured, with trees at their usual fill.
        const LOAD_BYTES: usize = 96;
        self.0.iter().map(Gate::in_flight).sum::<usize>() * LOAD_BYTES
    }

    pub fn has_gate_for(&mut self, key: &[u8]) -> bool {
        self.for_key(key).is_some()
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
