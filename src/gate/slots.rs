//! A gate's slots. Each stands for one query: one token, or all the tokens of a batch. Which tokens
//! those are is in their [records](crate::load).

use std::collections::{BTreeMap, BTreeSet};

use super::breaker::{Epoch, Outcome};
use crate::cache::BatchId;
use crate::time::Millis;

/// The most locks in one slot. The next with the same id takes another.
pub const LARGEST_BATCH: usize = 1000;

/// Never used twice at one gate.
pub(super) type Number = u64;

pub(super) struct Slot {
    pub ends_at: Millis,
    pub epoch: Epoch,
    /// Its outcome has been counted already.
    pub judged: bool,
    /// A gate on trial would have refused it, so it is not against the limit and has no say in the
    /// breaker.
    pub would_shed: bool,
    /// The gate's `timeout` keeps it after its lock, or one of its locks, has run out.
    pub outlives_lock: bool,
    batch: Option<BatchId>,
    /// The tokens that have not come back, and all that it has had.
    out: u16,
    joined: u16,
    /// The best that a token has reported.
    outcome: Outcome,
}

impl Slot {
    pub fn new(ends_at: Millis, outlives_lock: bool) -> Self {
        let (epoch, judged, would_shed, batch) = Default::default();
        let (out, joined, outcome) = (1, 1, Outcome::Cancelled);
        Self { ends_at, epoch, judged, would_shed, outlives_lock, batch, out, joined, outcome }
    }

    /// The epoch in which the breaker should hear of it, if at all.
    pub fn breaker_epoch(&self) -> Option<Epoch> {
        (!self.judged && !self.would_shed).then_some(self.epoch)
    }

    fn judge(&mut self, outcome: Outcome) -> Option<Verdict> {
        let breaker_epoch = self.breaker_epoch();
        (!std::mem::replace(&mut self.judged, true)).then_some(Verdict { outcome, breaker_epoch })
    }
}

/// What a query has come to, told once for each.
pub(super) struct Verdict {
    pub outcome: Outcome,
    pub breaker_epoch: Option<Epoch>,
}

#[derive(Default)]
pub(super) struct Slots {
    slots: BTreeMap<Number, Slot>,
    endings: BTreeSet<(Millis, Number)>,
    batches: BTreeMap<BatchId, Number>,
    would_shed: usize,
    last: Number,
}

impl Slots {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn clear(&mut self) {
        *self = Self { last: self.last, ..Self::default() };
    }

    pub fn against_the_limit(&self) -> usize {
        self.slots.len() - self.would_shed
    }

    /// As measured, with trees at their usual fill.
    pub fn memory(&self) -> usize {
        128 * self.slots.len() + 32 * self.batches.len()
    }

    /// By the time at which each will count as silent.
    pub fn by_end(&self) -> impl Iterator<Item = (Number, &Slot)> {
        self.endings.iter().map(|(_, number)| (*number, &self.slots[number]))
    }

    pub fn next_end(&self) -> Option<Millis> {
        self.endings.first().map(|(ends_at, _)| *ends_at)
    }

    pub fn get(&self, number: Number) -> Option<&Slot> {
        self.slots.get(&number)
    }

    pub fn take(&mut self, slot: Slot, batch: Option<BatchId>) -> Number {
        self.last += 1;
        self.batches.extend(batch.map(|id| (id, self.last)));
        self.would_shed += usize::from(slot.would_shed);
        self.endings.insert((slot.ends_at, self.last));
        self.slots.insert(self.last, Slot { batch, ..slot });
        self.last
    }

    /// Adds a token to its batch's slot, if there is one and it has room.
    pub fn join(&mut self, batch: BatchId) -> Option<Number> {
        let number = *self.batches.get(&batch)?;
        let slot = self.slots.get_mut(&number)?;
        (usize::from(slot.joined) < LARGEST_BATCH).then(|| {
            (slot.joined, slot.out) = (slot.joined + 1, slot.out + 1);
            number
        })
    }

    /// Moves a slot's end. One token never cuts a batch short.
    pub fn extend(&mut self, number: Number, to: &Slot) -> Option<&Slot> {
        let slot = self.slots.get_mut(&number)?;
        let alone = slot.out == 1;
        slot.outlives_lock = to.outlives_lock || (slot.outlives_lock && !alone);
        if alone || to.ends_at > slot.ends_at {
            self.endings.remove(&(slot.ends_at, number));
            self.endings.insert((to.ends_at, number));
            slot.ends_at = to.ends_at;
        }
        Some(slot)
    }

    /// Takes a token back. A batch fails with its first failure, and succeeds with its last token.
    pub fn give_back(&mut self, number: Number, outcome: Outcome) -> Option<Verdict> {
        let slot = self.slots.get_mut(&number)?;
        slot.out -= 1;
        if outcome != Outcome::Cancelled {
            slot.outcome = outcome;
        }
        if slot.out == 0 {
            let outcome = slot.outcome;
            return self.end(number, outcome);
        }
        (outcome == Outcome::Failed).then(|| slot.judge(outcome)).flatten()
    }

    /// Frees a slot, whatever tokens are still out.
    pub fn end(&mut self, number: Number, outcome: Outcome) -> Option<Verdict> {
        let mut slot = self.slots.remove(&number)?;
        self.endings.remove(&(slot.ends_at, number));
        self.would_shed -= usize::from(slot.would_shed);
        if let Some(batch) = slot.batch.filter(|batch| self.batches.get(batch) == Some(&number)) {
            self.batches.remove(&batch);
        }
        slot.judge(outcome)
    }
}
