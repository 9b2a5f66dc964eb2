//! The timer's job: visiting the lines that are due, and ending the waits that are over.

use super::job::{Attempt, Visit};
use super::lines::{WAITERS, Waiter, next_visit};
use crate::cache::DbKey;
use crate::engine::gates;
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::host::{Ctx, Undo, Value, Word};
use crate::time::{Millis, NEVER};
use crate::wait::{Lane, WaitList, WaiterId};

/// The most waiters to answer in one run. The server writes their replies after it, outside the
/// time slice.
const BUDGET: usize = 512;
/// A large reply counts as one more waiter for each of these.
const BYTES_PER_WAITER: usize = 4096;

/// Returns when it is next needed.
pub fn serve(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    let mut run = Run { access, now, budget: BUDGET, time: TimeSlice::begin() };
    while !run.is_over() {
        // Timeouts come first, so that no stream of changes can put them off.
        if let Some(id) = with_list(|list| list.overdue(now)) {
            run.time_out(ctx, id);
        } else if let Some(key) = with_list(|list| list.take_due_line(now)) {
            run.visit(ctx, &key);
        } else {
            match next_in_queue(access, now) {
                Some((turn, key)) if turn <= now => run.visit(ctx, &key),
                later => {
                    return with_list(|list| list.next_due())
                        .min(later.map_or(NEVER, |(turn, _)| turn));
                }
            }
        }
    }
    now
}

/// The line that a gate will have an answer for first, and when.
fn next_in_queue(access: WriteAccess, now: Millis) -> Option<(Millis, DbKey)> {
    let earliest = if access == WriteAccess::Paused { now + PAUSE_RETRY } else { now };
    with_list(|list| {
        let turns = list.queue_heads().map(|(gate, key)| (gates::next_turn(gate, now), key));
        turns.min_by_key(|(turn, _)| *turn).map(|(turn, key)| (turn.max(earliest), key.clone()))
    })
}

fn with_list<T>(body: impl FnOnce(&mut WaitList<Waiter>) -> T) -> T {
    WAITERS.with(|waiters| body(&mut waiters.list))
}

/// Redis 7 tells whether a node serves a key only by refusing a call. The command is one of ours,
/// because `rename-command` can take any of the server's away.
fn slot_moved(ctx: &mut Ctx, key: &DbKey) -> bool {
    ctx.flags().cluster() && ctx.call(c"cache.inspect", &[Word::Bytes(&key.name)]).is_none()
}

struct Run {
    access: WriteAccess,
    now: Millis,
    budget: usize,
    time: TimeSlice,
}

impl Run {
    fn is_over(&self) -> bool {
        self.budget == 0 || self.time.is_over()
    }

    /// Always tries the line's first waiter, so that every run makes progress.
    fn visit(&mut self, ctx: &mut Ctx, key: &DbKey) {
        ctx.select(key.db);
        let slot_moved = self.access == WriteAccess::Allowed && slot_moved(ctx, key);
        let mut visit = Visit::new(self.access, slot_moved, self.now);
        let mut lanes = Lane::ALL.to_vec();
        while let Some((id, lane)) = with_list(|list| list.oldest(key, &lanes)) {
            self.budget = self.budget.saturating_sub(1);
            let request = with_list(|list| list.get(id).map(|(_, waiter)| waiter.request.clone()));
            visit.handed = with_list(|list| list.handed_to(id));
            match request.expect("a member of the line").attempt(ctx, &visit) {
                Attempt::Done { reply, undo } => self.answer(id, reply, undo),
                Attempt::WaitUntil(until) => {
                    lanes.retain(|other| *other != lane);
                    with_list(|list| list.wake_by(key, next_visit(until, self.now)));
                    continue;
                }
            }
            if self.is_over() {
                with_list(|list| list.wake_by(key, self.now));
                return;
            }
        }
        // During a pause no gate is asked, and the line keeps its place.
        if self.access == WriteAccess::Allowed {
            with_list(|list| list.queue_at(key, visit.queue_at.get()));
        }
    }

    /// The line is visited first, so that a waiter is not timed out beside a free lock.
    fn time_out(&mut self, ctx: &mut Ctx, id: WaiterId) {
        let find = |list: &mut WaitList<Waiter>| {
            list.get(id).map(|(key, waiter)| (key.clone(), waiter.request.clone()))
        };
        let Some((key, request)) = with_list(find) else { return };
        self.visit(ctx, &key);
        if with_list(find).is_some() {
            let handed = with_list(|list| list.handed_to(id));
            let reply = request.time_out(ctx, self.access, handed, self.now);
            self.answer(id, reply, None);
        }
    }

    fn answer(&mut self, id: WaiterId, reply: Value, undo: Option<Undo>) {
        self.budget = self.budget.saturating_sub(reply.weight() / BYTES_PER_WAITER);
        if let Some(waiter) = WAITERS.with(|waiters| waiters.remove(id)) {
            waiter.client.answer(reply, undo);
        }
    }
}
