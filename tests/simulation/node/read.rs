//! Reads, by clients and by waiters.

use cacheguard::cache::{Answer, BatchId, Reading, State, Status, Token};
use cacheguard::gate::{GateId, QueueView, Refusal, Request};
use cacheguard::time::{Millis, NEVER};
use cacheguard::wait::{HandOver, Lane, StillWaiting, next_visit};

use super::{Change, Node, PAUSE_RETRY};
use crate::event::{Client, Event, Read, Reply};
use crate::keys::{Key, Value};
use crate::scenario::Defect;

pub enum Caller {
    Client,
    Waiter { handed: Option<HandOver>, may_write: bool },
}

impl Node {
    /// `CACHE.FRESH`. Returns whether it was a hit.
    pub fn fresh(&mut self, client: Client, key: Key) -> bool {
        self.operations += 1;
        let entry = self.primary.unexpired(key, self.now);
        let Some(entry) = entry.filter(|entry| entry.is_fresh(self.now)) else { return false };
        let answer = Status::Hit.answer(entry.fresh_until() - self.now);
        let reply = Reply { answer, value: self.primary.value(key), floor: None };
        self.note(Event::Answered { client, key, reply, waited: false });
        true
    }

    /// `CACHE.GETLOCK` or `CACHE.LOGICALGET`. Returns `None` if the client is parked.
    pub fn read(&mut self, read: Read) -> Option<Reply> {
        self.operations += 1;
        let (reply, waiting) = self.try_read(read, Caller::Client);
        if let Some(waiting) = waiting.filter(|_| read.wait > 0) {
            self.park(read, waiting);
            return None;
        }
        self.note(Event::Answered { client: read.client, key: read.key, reply, waited: false });
        Some(reply)
    }

    /// The reply if the caller does not wait, and what it can wait for, if that is `busy`.
    pub(super) fn try_read(&mut self, read: Read, caller: Caller) -> (Reply, Option<StillWaiting>) {
        let state = self.state(read.key);
        let (value, floor) = (self.primary.value(read.key), state.floor_version());
        let reading = state.read(read.logical, read.early, self.now);
        if let Caller::Waiter { handed: Some(handed), .. } = &caller
            && !reading.serves_fresh()
        {
            let (status, value) = match handed {
                HandOver::Value(bytes) => (Status::Hit, Some(Value::decode(bytes))),
                HandOver::NoRow => (Status::Absent, None),
            };
            return (Reply { answer: status.answer(0), value, floor }, None);
        }
        let (answer, queue_at) = match reading {
            Reading::Settled(answer) => (answer, None),
            Reading::Lockable { served } => {
                match self.lock(read, state, served.is_some(), caller) {
                    Ok(token) => {
                        let answer = served.unwrap_or(Status::Miss.answer(read.lock_ttl));
                        (Answer { token: Some(token), ..answer }, None)
                    }
                    Err((refusal, queue_at)) => (served.unwrap_or(refusal), queue_at),
                }
            }
        };
        let waiting = (answer.status == Status::Busy).then(|| StillWaiting {
            until: if queue_at.is_some() { NEVER } else { self.now + answer.ttl },
            queue_at,
        });
        (Reply { answer, value: value.filter(|_| answer.status.has_value()), floor }, waiting)
    }

    fn lock(
        &mut self,
        read: Read,
        state: State,
        refresh: bool,
        caller: Caller,
    ) -> Result<Token, (Answer, Option<GateId>)> {
        let (name, now, floor) = (self.name(read.key), self.now, state.floor_version());
        let busy = |retry_in: Millis| Err((Status::Busy.answer(retry_in), None));
        let line = match caller {
            Caller::Client if self.waiters.is_lock_owed(&name) => return busy(1),
            Caller::Client => None,
            Caller::Waiter { may_write: false, .. } => return busy(PAUSE_RETRY),
            Caller::Waiter { .. } => Some(&name),
        };
        let new_token = Token::new(self.primary.tags.open_round(now), &mut self.random);
        let (locked, token) = state.lock(new_token, refresh, self.lease(read.lock_ttl), now);
        let scenario = self.scenario;
        let batch = if scenario.has(Defect::OneBatchForAll) { Some(0) } else { read.batch };
        let request = Request {
            batch: batch.map(|id| BatchId::of(&id.to_le_bytes())),
            refresh,
            ..Request::new(token.holder.get(), read.lock_ttl)
        };
        if let Some(holder) = state.round.filter(|it| it.ran_out(now)).and_then(|it| it.holder) {
            self.with_gates(|gates, _, now| gates.ran_out(holder.get(), now));
            self.wake_queues();
        }
        self.with_gates(|gates, waiters, now| {
            let Some(gate) = gates.for_key(&name.name) else { return Ok(()) };
            let jumps = line.is_none() && scenario.has(Defect::NewcomersJumpQueue);
            let view = if jumps { QueueView::default() } else { waiters.queue_view(gate.id, line) };
            let awaits_load = gate.is_loading_for(token, state.round, waiters.owed_to(line));
            gate.admit(Request { awaits_load, ..request }, view, now)
        })
        .map_err(|refusal: Refusal| (refusal.answer(), refusal.queue))?;
        self.waiters.note_grant(&name, token, floor);
        if line.is_some() && read.batch.is_some() {
            self.waiters.wake_next_in_queue(&name);
        }
        if !scenario.has(Defect::LocksAreNotStored) {
            self.put(read.key, locked, Change::KeepValue);
        }
        self.note(Event::Granted { read, token, floor });
        Ok(token)
    }

    fn park(&mut self, read: Read, StillWaiting { until, queue_at }: StillWaiting) {
        let (name, lane) = (self.name(read.key), Lane::READERS[usize::from(read.logical)]);
        let slack = if self.scenario.has(Defect::LateTimeouts) { 2 } else { 1 };
        let id = self.waiters.park(name.clone(), lane, self.now + read.wait + slack, read);
        self.parked.insert(read.client, id);
        self.waiters.wake_by(&name, next_visit(until, self.now));
        self.run_timer_by(self.waiters.next_due());
        if queue_at.is_some() {
            self.waiters.queue_at(&name, queue_at);
            self.run_timer_by(0);
        }
        self.note(Event::Parked(read));
    }
}
