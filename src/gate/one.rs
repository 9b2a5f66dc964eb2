//! One gate: whom it admits, and what it makes of the tokens that come back.

use super::breaker::{Breaker, Outcome};
use super::rate::Bucket;
use super::slots::{Number, Slot, Slots, Verdict};
use super::spec::Spec;
use crate::cache::{Answer, BatchId, Status};
use crate::time::{Millis, NEVER};

/// The most loads to consider for a refused caller's retry time. Beyond that, as when a limit has
/// been lowered under a flood, the time given is too early.
pub(super) const LOOK_AHEAD: usize = 64;

/// The most loads to give up for dead at a time.
pub(super) const SWEEP_BUDGET: usize = 4096;

/// How far a gate's clock may be behind a key's, as both are rounded down.
const ROUNDING: Millis = 2;

/// Stays the same for as long as the gate's pattern stays in the setting.
pub type GateId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotId {
    pub(super) gate: GateId,
    pub(super) number: Number,
}

/// A caller that is about to get a lock.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub lock_ttl: Millis,
    pub batch: Option<BatchId>,
    /// It has a value to serve meanwhile, so it never queues.
    pub refresh: bool,
    /// There is no memory in which to keep track of another lock.
    pub out_of_memory: bool,
    /// A load that is still in flight can serve it, so it need not be shed for want of a slot.
    pub awaits_load: bool,
}

/// The callers parked at a gate, as one caller finds them.
#[derive(Clone, Copy, Default)]
pub struct QueueView {
    pub callers: usize,
    /// Some have waited longer than this one.
    pub others_first: bool,
    /// This one is among them.
    pub joined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub retry_in: Millis,
    pub is_shed: bool,
    /// The gate at which the caller may queue.
    pub queue: Option<GateId>,
}

impl Refusal {
    pub fn answer(self) -> Answer {
        (if self.is_shed { Status::Shed } else { Status::Busy }).answer(self.retry_in)
    }
}

pub struct Gate {
    pub id: GateId,
    pub spec: Spec,
    pub granted: u64,
    pub shed: u64,
    pub would_shed: u64,
    pub failed: u64,
    pub(super) bucket: Bucket,
    breaker: Breaker,
    pub(super) slots: Slots,
}

impl Gate {
    pub(super) fn new(id: GateId, spec: Spec) -> Self {
        let (bucket, breaker, slots) = Default::default();
        Self { id, spec, granted: 0, shed: 0, would_shed: 0, failed: 0, bucket, breaker, slots }
    }

    pub(super) fn reconfigure(&mut self, spec: Spec) {
        self.breaker.reconfigure(&self.spec.limits, &spec.limits);
        self.spec = spec;
    }

    pub(super) fn reset(&mut self) {
        self.slots.clear();
        self.breaker = Breaker::default();
    }

    pub fn in_flight(&self) -> usize {
        self.slots.len()
    }

    pub fn holds(&self, slot: SlotId) -> bool {
        slot.gate == self.id && self.slots.get(slot.number).is_some()
    }

    pub fn breaker_state(&self, now: Millis) -> &'static str {
        if self.spec.limits.trip.is_some() { self.breaker.state(now) } else { "off" }
    }

    /// Whether its breaker keeps loads away.
    pub fn is_tripped(&self) -> bool {
        self.spec.limits.enforce && !self.breaker.is_closed()
    }

    /// Fails the loads that have ended without a word. If very many end together, the rest are left
    /// for the next sweep: they are judged as of their own end, and hold nobody back.
    pub(super) fn sweep(&mut self, now: Millis) {
        for _ in 0..SWEEP_BUDGET {
            let first = self.slots.by_end().next().map(|(number, slot)| (number, slot.ends_at));
            let Some((number, ends_at)) = first.filter(|(_, ends_at)| *ends_at <= now) else {
                break;
            };
            let verdict = self.slots.end(number, Outcome::Failed);
            self.record(verdict, ends_at);
        }
    }

    /// A gate on trial gives no slot when there is no memory for one.
    pub fn admit(
        &mut self,
        request: Request,
        queue: QueueView,
        now: Millis,
    ) -> Result<Option<SlotId>, Refusal> {
        self.sweep(now);
        let limits = self.spec.limits;
        if request.out_of_memory && !limits.enforce {
            self.granted += 1;
            return Ok(None);
        }
        if request.out_of_memory {
            self.shed += 1;
            let retry_in = self.slots.next_end().map_or(request.lock_ttl, |ends_at| ends_at - now);
            return Err(Refusal { retry_in: retry_in.max(1), is_shed: true, queue: None });
        }
        if let Some(slot) = self.join(request.batch, request.lock_ttl, now) {
            self.granted += 1;
            return Ok(Some(slot));
        }
        let open_at = self.open_at(now);
        let refused = open_at > now || (queue.others_first && limits.queue.is_some());
        if refused && limits.enforce {
            let has_room = |most: i64| queue.joined || queue.callers < most as usize;
            let may_wait = !request.refresh && self.breaker.admits_at(&limits) <= now;
            let queues = may_wait && limits.queue.is_some_and(has_room);
            let is_shed = !(queues || may_wait && request.awaits_load);
            self.shed += u64::from(is_shed);
            return Err(Refusal {
                retry_in: (open_at - now).max(1),
                is_shed,
                queue: queues.then_some(self.id),
            });
        }
        let mut slot = self.new_slot(request.lock_ttl, now);
        if refused {
            self.would_shed += 1;
            slot.would_shed = true;
        } else {
            limits.rate.into_iter().for_each(|rate| self.bucket.take(rate, now));
            slot.epoch = self.breaker.admit(slot.ends_at);
        }
        self.granted += 1;
        Ok(Some(SlotId { gate: self.id, number: self.slots.take(slot, request.batch) }))
    }

    fn join(&mut self, batch: Option<BatchId>, lock_ttl: Millis, now: Millis) -> Option<SlotId> {
        let number = self.slots.join(batch?)?;
        self.extend(number, lock_ttl, now);
        Some(SlotId { gate: self.id, number })
    }

    fn new_slot(&self, lock_ttl: Millis, now: Millis) -> Slot {
        let timeout = self.spec.limits.timeout.unwrap_or(0);
        Slot::new(now + lock_ttl.max(timeout), timeout > lock_ttl)
    }

    /// When the oldest parked caller should ask again, to be admitted or shed. `NEVER` while that
    /// takes the end of a load.
    pub fn next_turn(&self, now: Millis) -> Millis {
        let limits = &self.spec.limits;
        if limits.queue.is_none() || !limits.enforce || self.breaker.admits_at(limits) > now {
            now
        } else if self.slot_free_at(now) > now {
            NEVER
        } else {
            self.rate_allows_at(now)
        }
    }

    fn rate_allows_at(&self, now: Millis) -> Millis {
        self.spec.limits.rate.map_or(now, |rate| self.bucket.ready_at(rate, now))
    }

    fn slot_free_at(&self, now: Millis) -> Millis {
        let limits = &self.spec.limits;
        let taken = if limits.enforce { self.slots.len() } else { self.slots.against_the_limit() };
        let surplus = limits.concurrency.and_then(|limit| taken.checked_sub(limit as usize));
        surplus
            .and_then(|surplus| self.slots.by_end().nth(surplus.min(LOOK_AHEAD)))
            .map_or(now, |(_, load)| load.ends_at)
    }

    /// When a caller will be admitted if nobody else comes, and no load reports back, before then.
    pub fn open_at(&self, now: Millis) -> Millis {
        let limits = &self.spec.limits;
        let earliest = self.rate_allows_at(now).max(self.slot_free_at(now));
        if limits.trip.is_none() {
            return earliest;
        }
        // The loads that run out meanwhile are failures, which may trip the breaker.
        let mut breaker = self.breaker.clone();
        let running_out = self.slots.by_end().take_while(|(_, load)| load.ends_at <= earliest);
        for (_, load) in running_out.take(LOOK_AHEAD + 1) {
            if !breaker.is_closed() {
                break;
            }
            breaker.record(load.breaker_epoch(), Outcome::Failed, limits, load.ends_at);
        }
        earliest.max(breaker.admits_at(limits))
    }

    /// Restarts the time of a slot. Returns false if that has ended.
    pub(super) fn extend(&mut self, number: Number, lock_ttl: Millis, now: Millis) -> bool {
        let slot = self.slots.extend(number, &self.new_slot(lock_ttl, now));
        slot.map(|slot| self.breaker.renew(slot.breaker_epoch(), slot.ends_at)).is_some()
    }

    /// A load that had been given up for dead takes a slot again, unless its batch has one.
    pub fn revive(&mut self, batch: Option<BatchId>, lock_ttl: Millis, now: Millis) -> SlotId {
        self.join(batch, lock_ttl, now).unwrap_or_else(|| {
            let mut slot = self.new_slot(lock_ttl, now);
            slot.judged = true;
            SlotId { gate: self.id, number: self.slots.take(slot, batch) }
        })
    }

    pub(super) fn give_back(&mut self, number: Number, outcome: Outcome, now: Millis) {
        let verdict = self.slots.give_back(number, outcome);
        self.record(verdict, now);
    }

    /// If the gate's clock says that the slot still has time, the server stood still meanwhile, and
    /// the silence is no failure.
    pub(super) fn ran_out(&mut self, number: Number, now: Millis) -> bool {
        match self.slots.get(number) {
            Some(slot) if slot.outlives_lock => return false,
            Some(slot) if slot.ends_at <= now + ROUNDING => {
                self.give_back(number, Outcome::Failed, now)
            }
            _ => self.give_back(number, Outcome::Cancelled, now),
        }
        true
    }

    fn record(&mut self, verdict: Option<Verdict>, now: Millis) {
        if let Some(Verdict { outcome, breaker_epoch }) = verdict {
            self.failed += u64::from(outcome == Outcome::Failed);
            self.breaker.record(breaker_epoch, outcome, &self.spec.limits, now);
        }
    }
}
