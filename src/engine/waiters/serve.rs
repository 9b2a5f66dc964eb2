//! The timer's job: running the jobs of the waiters that are due, and sending their replies.

use std::rc::Rc;

use super::job::{Attempt, Visit, WaitingCall};
use super::lines::{WAITERS, Waiter, are_displacing_keys};
use crate::cache::DbKey;
use crate::engine::gates;
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::host::{Ctx, Undo, Value, Word};
use crate::time::Millis;
use crate::wait::{self, HandOver, Server, StillWaiting, WaitList, WaiterId};

/// The most waiters to answer in one run. The server writes their replies after it, outside the
/// time slice.
const BUDGET: usize = 512;
/// A large reply counts as one more waiter for each of these.
const BYTES_PER_WAITER: usize = 4096;

/// Returns when it is next needed.
pub fn serve(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    let mut run = Run { ctx, access, now, budget: BUDGET, time: TimeSlice::begin() };
    while let Some(id) = run.with_list(|list| list.newest())
        && !run.is_over()
        && are_displacing_keys()
    {
        let handed = run.with_list(|list| list.handed_to(id));
        run.time_out(id, handed);
    }
    wait::serve(&mut run, (access == WriteAccess::Paused).then_some(now + PAUSE_RETRY), now)
}

/// Redis 7 tells whether a node serves a key only by refusing a call. The command is one of ours,
/// because `rename-command` can take any of the server's away.
fn slot_moved(ctx: &mut Ctx, key: &DbKey) -> bool {
    ctx.flags().cluster() && ctx.call(c"cache.inspect", &[Word::Bytes(&key.name)]).is_none()
}

struct Run<'a, 'call> {
    ctx: &'a mut Ctx<'call>,
    access: WriteAccess,
    now: Millis,
    budget: usize,
    time: TimeSlice,
}

impl Server for Run<'_, '_> {
    type Waiter = Waiter;
    type Visit = Visit;

    fn with_list<T>(&mut self, body: impl FnOnce(&mut WaitList<Waiter>) -> T) -> T {
        WAITERS.with(|waiters| body(&mut waiters.list))
    }

    fn is_over(&self) -> bool {
        self.budget == 0 || self.time.is_over()
    }

    fn next_in_queue(&mut self) -> Option<(Millis, DbKey)> {
        let now = self.now;
        self.with_list(|list| list.next_in_queue(|gate| gates::next_turn(gate, now)))
    }

    fn begin_visit(&mut self, key: &DbKey) -> Visit {
        self.ctx.select(key.db);
        let slot_moved = self.access == WriteAccess::Allowed && slot_moved(self.ctx, key);
        Visit::new(self.access, slot_moved, self.now)
    }

    fn attempt(
        &mut self,
        id: WaiterId,
        handed: Option<HandOver>,
        visit: &mut Visit,
    ) -> Option<StillWaiting> {
        self.budget = self.budget.saturating_sub(1);
        let request = self.request(id);
        (visit.client, visit.handed) = (request.client, handed);
        match request.attempt(self.ctx, visit) {
            Attempt::Done { reply, undo } => {
                self.answer(id, reply, undo);
                None
            }
            Attempt::WaitUntil(until) => {
                Some(StillWaiting { until, queue_at: visit.queue_at.get() })
            }
        }
    }

    fn time_out(&mut self, id: WaiterId, handed: Option<HandOver>) {
        let db = self.with_list(|list| list.get(id).expect("a parked waiter").0.db);
        self.ctx.select(db);
        let reply = self.request(id).time_out(self.ctx, self.access, handed, self.now);
        self.answer(id, reply, None);
    }
}

impl Run<'_, '_> {
    fn request(&mut self, id: WaiterId) -> Rc<WaitingCall> {
        self.with_list(|list| list.get(id).expect("a parked waiter").1.request.clone())
    }

    fn answer(&mut self, id: WaiterId, reply: Value, undo: Option<Undo>) {
        self.budget = self.budget.saturating_sub(reply.weight() / BYTES_PER_WAITER);
        if let Some(waiter) = WAITERS.with(|waiters| waiters.remove(id)) {
            waiter.client.answer(reply, undo);
        }
    }
}
