//! A gate's loads in flight. A load is one query: one token, or all the tokens of a batch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::breaker::{Epoch, Outcome};
use crate::cache::BatchId;
use crate::time::Millis;

/// The most locks in one load. The next with the same id begins another.
pub const LARGEST_BATCH: usize = 1000;

/// How many tokens of silent batches are remembered, in case they renew after all.
const MOST_SILENT: usize = 2 * LARGEST_BATCH;

/// Names one lock: the holder's half of its token. A load goes by the id of its first.
pub type LockId = u64;

pub(super) struct InFlight {
    pub ends_at: Millis,
    pub epoch: Epoch,
    /// Its outcome has been counted already.
    pub judged: bool,
    /// A gate on trial would have refused it, so it takes no slot and has no say in the breaker.
    pub would_shed: bool,
    /// The gate's `timeout` keeps it in flight after its lock, or one of its locks, has run out.
    pub outlives_lock: bool,
    batch: Option<Box<Batch>>,
}

struct Batch {
    id: BatchId,
    /// The tokens that have not come back.
    out: BTreeSet<LockId>,
    joined: usize,
    /// The best that a token has reported.
    outcome: Outcome,
}

impl InFlight {
    pub fn new(ends_at: Millis, epoch: Epoch) -> Self {
        Self { ends_at, epoch, judged: false, would_shed: false, outlives_lock: false, batch: None }
    }

    /// The epoch in which the breaker should hear of it, if at all.
    pub fn breaker_epoch(&self) -> Option<Epoch> {
        (!self.judged && !self.would_shed).then_some(self.epoch)
    }

    pub fn tokens(&self) -> usize {
        self.batch.as_ref().map_or(1, |batch| batch.out.len())
    }
}

/// What a load has come to, told once for each.
pub(super) struct Verdict {
    pub outcome: Outcome,
    pub breaker_epoch: Option<Epoch>,
}

#[derive(Default)]
pub(super) struct Loads {
    loads: BTreeMap<LockId, InFlight>,
    endings: BTreeSet<(Millis, LockId)>,
    batches: BTreeMap<BatchId, LockId>,
    /// The load of each token that is out for a batch.
    riders: BTreeMap<LockId, LockId>,
    /// The tokens that were out when their batch fell silent, oldest first.
    silent: VecDeque<(LockId, BatchId)>,
    would_shed: usize,
}

impl Loads {
    pub fn len(&self) -> usize {
        self.loads.len()
    }

    pub fn taking_a_slot(&self) -> usize {
        self.loads.len() - self.would_shed
    }

    /// As measured, with trees at their usual fill.
    pub fn memory(&self) -> usize {
        112 * self.loads.len() + 192 * self.batches.len() + 48 * self.riders.len()
    }

    /// By the time at which each will count as silent.
    pub fn by_end(&self) -> impl Iterator<Item = (LockId, &InFlight)> {
        self.endings.iter().map(|(_, id)| (*id, &self.loads[id]))
    }

    pub fn next_end(&self) -> Option<Millis> {
        self.endings.first().map(|(ends_at, _)| *ends_at)
    }

    /// The load that a token is out for.
    pub fn of(&self, lock: LockId) -> Option<(LockId, &InFlight)> {
        match self.riders.get(&lock) {
            Some(id) => Some((*id, &self.loads[id])),
            None => {
                self.loads.get(&lock).filter(|load| load.batch.is_none()).map(|load| (lock, load))
            }
        }
    }

    /// Whether a load goes by this lock's id. A batch does so even after that token is back.
    pub fn contains(&self, id: LockId) -> bool {
        self.loads.contains_key(&id)
    }

    pub fn begin(&mut self, lock: LockId, mut load: InFlight, batch: Option<BatchId>) {
        if let Some(id) = batch {
            let out = BTreeSet::from([lock]);
            load.batch = Some(Box::new(Batch { id, out, joined: 1, outcome: Outcome::Cancelled }));
            self.batches.insert(id, lock);
            self.riders.insert(lock, lock);
        }
        self.would_shed += usize::from(load.would_shed);
        self.endings.insert((load.ends_at, lock));
        self.loads.insert(lock, load);
    }

    /// Adds a lock to its batch's load, if that is in flight and has room.
    pub fn join(&mut self, lock: LockId, batch: BatchId) -> Option<&InFlight> {
        let id = *self.batches.get(&batch)?;
        let load = self.loads.get_mut(&id)?;
        let batch = load.batch.as_mut().filter(|batch| batch.joined < LARGEST_BATCH)?;
        batch.joined += 1;
        batch.out.insert(lock);
        self.riders.insert(lock, id);
        Some(load)
    }

    /// Moves the end of a token's load. One token never cuts a batch short.
    pub fn extend(
        &mut self,
        lock: LockId,
        ends_at: Millis,
        outlives_lock: bool,
    ) -> Option<&InFlight> {
        let (id, _) = self.of(lock)?;
        let load = self.loads.get_mut(&id)?;
        let alone = load.tokens() == 1;
        load.outlives_lock = outlives_lock || (load.outlives_lock && !alone);
        if alone || ends_at > load.ends_at {
            self.endings.remove(&(load.ends_at, id));
            self.endings.insert((ends_at, id));
            load.ends_at = ends_at;
        }
        Some(load)
    }

    /// Takes a token back. A batch fails with its first failure, and succeeds with its last token.
    pub fn give_back(&mut self, lock: LockId, outcome: Outcome) -> Option<Verdict> {
        let (id, _) = self.of(lock)?;
        let load = self.loads.get_mut(&id)?;
        let Some(batch) = &mut load.batch else { return self.end(id, outcome) };
        batch.out.remove(&lock);
        self.riders.remove(&lock);
        if outcome != Outcome::Cancelled {
            batch.outcome = outcome;
        }
        if batch.out.is_empty() {
            let outcome = batch.outcome;
            return self.end(id, outcome);
        }
        (outcome == Outcome::Failed).then(|| judge(load, outcome)).flatten()
    }

    /// For a load that is about to end in silence, so that late renewals bring it back as one load.
    pub fn remember_batch(&mut self, id: LockId) {
        if let Some(batch) = self.loads.get(&id).and_then(|load| load.batch.as_ref()) {
            self.silent.drain(..(self.silent.len() + batch.out.len()).saturating_sub(MOST_SILENT));
            self.silent.extend(batch.out.iter().map(|&lock| (lock, batch.id)));
        }
    }

    pub fn take_remembered_batch(&mut self, lock: LockId) -> Option<BatchId> {
        let position = self.silent.iter().rposition(|(silent, _)| *silent == lock)?;
        self.silent.remove(position).map(|(_, batch)| batch)
    }

    /// Ends a load, whatever tokens are still out.
    pub fn end(&mut self, id: LockId, outcome: Outcome) -> Option<Verdict> {
        let mut load = self.loads.remove(&id)?;
        self.endings.remove(&(load.ends_at, id));
        self.would_shed -= usize::from(load.would_shed);
        if let Some(batch) = &load.batch {
            batch.out.iter().for_each(|lock| _ = self.riders.remove(lock));
            if self.batches.get(&batch.id) == Some(&id) {
                self.batches.remove(&batch.id);
            }
        }
        judge(&mut load, outcome)
    }
}

fn judge(load: &mut InFlight, outcome: Outcome) -> Option<Verdict> {
    let breaker_epoch = load.breaker_epoch();
    (!std::mem::replace(&mut load.judged, true)).then_some(Verdict { outcome, breaker_epoch })
}
