//! One gate: whom it admits, and what it makes of the tokens that come back.

use super::breaker::{Breaker, Outcome};
use super::loads::{InFlight, Loads, LockId, Verdict};
use super::rate::Bucket;
use super::spec::Spec;
use crate::cache::{Answer, BatchId, Round, Status, Token};
use crate::time::{Millis, NEVER};

/// The most loads to consider for a refused caller's retry time. Beyond that, as when a limit has
/// been lowered under a flood, the time given is too early.
pub(super) const LOOK_AHEAD: usize = 64;

/// The most tokens to give up for dead at a time.
pub(super) const SWEEP_BUDGET: usize = 4096;

/// How far a gate's clock may be behind a key's, as both are rounded down.
const ROUNDING: Millis = 2;

/// Stays the same for as long as the gate's pattern stays in the setting.
pub type GateId = u64;

/// A caller that is about to get a lock.
#[derive(Clone, Copy)]
pub struct Request {
    pub lock: LockId,
    pub lock_ttl: Millis,
    pub batch: Option<BatchId>,
    /// It has a value to serve meanwhile, so it never queues.
    pub refresh: bool,
    /// There is no memory in which to keep track of another lock.
    pub out_of_memory: bool,
    /// A load that is still in flight can serve it, so it need not be shed for want of a slot.
    pub awaits_load: bool,
}

impl Request {
    pub fn new(lock: LockId, lock_ttl: Millis) -> Self {
        Self {
            lock,
            lock_ttl,
            batch: None,
            refresh: false,
            out_of_memory: false,
            awaits_load: false,
        }
    }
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
    pub(super) loads: Loads,
}

impl Gate {
    pub(super) fn new(id: GateId, spec: Spec) -> Self {
        let (bucket, breaker, loads) = Default::default();
        Self { id, spec, granted: 0, shed: 0, would_shed: 0, failed: 0, bucket, breaker, loads }
    }

    pub(super) fn reconfigure(&mut self, spec: Spec) {
        self.breaker.reconfigure(&self.spec.limits, &spec.limits);
        self.spec = spec;
    }

    pub(super) fn reset(&mut self) {
        (self.loads, self.breaker) = Default::default();
    }

    pub fn in_flight(&self) -> usize {
        self.loads.len()
    }

    pub fn is_in_flight(&self, lock: LockId) -> bool {
        self.loads.of(lock).is_some()
    }

    /// Whether a caller who would get `token` is served by a load in flight: that of its key's last
    /// lock, which `timeout` keeps after the lock has run out, or one whose fill it is `owed`. The
    /// loads of a pass are not expected to fill.
    pub fn is_loading_for(
        &self,
        token: Token,
        round: Option<Round>,
        mut owed: impl Iterator<Item = Token>,
    ) -> bool {
        let holder = round.and_then(|round| round.holder);
        !token.is_shared()
            && (holder.is_some_and(|holder| self.is_in_flight(holder.get()))
                || owed.any(|token| self.is_in_flight(token.holder.get())))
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
        let mut swept = 0;
        while swept < SWEEP_BUDGET && self.loads.next_end().is_some_and(|ends_at| ends_at <= now) {
            let (id, load) = self.loads.by_end().next().expect("a load that has ended");
            let ends_at = load.ends_at;
            swept += load.tokens();
            self.loads.remember_batch(id);
            let verdict = self.loads.end(id, Outcome::Failed);
            self.record(verdict, ends_at);
        }
    }

    pub fn admit(
        &mut self,
        request: Request,
        queue: QueueView,
        now: Millis,
    ) -> Result<(), Refusal> {
        self.sweep(now);
        let (lock, limits) = (request.lock, self.spec.limits);
        if request.out_of_memory && !limits.enforce {
            self.granted += 1;
            return Ok(());
        }
        if request.out_of_memory {
            self.shed += 1;
            let retry_in = self.loads.next_end().map_or(request.lock_ttl, |ends_at| ends_at - now);
            return Err(Refusal { retry_in: retry_in.max(1), is_shed: true, queue: None });
        }
        if request.batch.and_then(|batch| self.loads.join(lock, batch)).is_some() {
            self.granted += 1;
            self.extend(lock, request.lock_ttl, now);
            return Ok(());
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
        let mut load = self.new_load(request.lock_ttl, now);
        if refused {
            self.would_shed += 1;
            load.would_shed = true;
        } else {
            limits.rate.into_iter().for_each(|rate| self.bucket.take(rate, now));
            load.epoch = self.breaker.admit(load.ends_at);
        }
        self.granted += 1;
        self.loads.begin(lock, load, request.batch);
        Ok(())
    }

    fn new_load(&self, lock_ttl: Millis, now: Millis) -> InFlight {
        let timeout = self.spec.limits.timeout.unwrap_or(0);
        let mut load = InFlight::new(now + lock_ttl.max(timeout), 0);
        load.outlives_lock = timeout > lock_ttl;
        load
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
        let taken = if limits.enforce { self.loads.len() } else { self.loads.taking_a_slot() };
        let surplus = limits.concurrency.and_then(|limit| taken.checked_sub(limit as usize));
        surplus
            .and_then(|surplus| self.loads.by_end().nth(surplus.min(LOOK_AHEAD)))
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
        let running_out = self.loads.by_end().take_while(|(_, load)| load.ends_at <= earliest);
        for (_, load) in running_out.take(LOOK_AHEAD + 1) {
            if !breaker.is_closed() {
                break;
            }
            breaker.record(load.breaker_epoch(), Outcome::Failed, limits, load.ends_at);
        }
        earliest.max(breaker.admits_at(limits))
    }

    /// Restarts the time of a token's load. Returns false if that is not in flight.
    pub(super) fn extend(&mut self, lock: LockId, lock_ttl: Millis, now: Millis) -> bool {
        let InFlight { ends_at, outlives_lock, .. } = self.new_load(lock_ttl, now);
        let load = self.loads.extend(lock, ends_at, outlives_lock);
        load.map(|load| self.breaker.renew(load.breaker_epoch(), load.ends_at)).is_some()
    }

    /// A load that had been given up for dead takes a slot again, unless its batch has one.
    pub(super) fn revive(&mut self, lock: LockId, lock_ttl: Millis, now: Millis) {
        if self.loads.contains(lock) {
            return;
        }
        let batch = self.loads.take_remembered_batch(lock);
        if batch.and_then(|batch| self.loads.join(lock, batch)).is_some() {
            self.extend(lock, lock_ttl, now);
            return;
        }
        let mut load = self.new_load(lock_ttl, now);
        load.judged = true;
        self.loads.begin(lock, load, batch);
    }

    pub(super) fn give_back(&mut self, lock: LockId, outcome: Outcome, now: Millis) {
        let verdict = self.loads.give_back(lock, outcome);
        self.record(verdict, now);
    }

    /// A lock has run out, and its key is about to get another. If the gate's clock says that the
    /// load still has time, the server stood still meanwhile, and the silence is no failure.
    pub(super) fn ran_out(&mut self, lock: LockId, now: Millis) {
        if let Some((_, load)) = self.loads.of(lock).filter(|(_, load)| !load.outlives_lock) {
            let silent = load.ends_at <= now + ROUNDING;
            self.give_back(lock, if silent { Outcome::Failed } else { Outcome::Cancelled }, now);
        }
    }

    fn record(&mut self, verdict: Option<Verdict>, now: Millis) {
        if let Some(Verdict { outcome, breaker_epoch }) = verdict {
            self.failed += u64::from(outcome == Outcome::Failed);
            self.breaker.record(breaker_epoch, outcome, &self.spec.limits, now);
        }
    }
}
