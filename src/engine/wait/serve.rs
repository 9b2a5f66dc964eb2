//! The timer's job: visiting the lines that are due, running their waiters' jobs, and sending their
//! replies. It makes the checks that the server makes for a command but not for a timer.

use super::lines;
use super::visit::{Attempt, Visit};
use super::waiters::{Job, Waiter};
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{Engine, Stat, cache, gate, queue};
use crate::error::{Error, Result};
use crate::host::{BlockedId, Context, Deferred, Value, catch};
use crate::key::DbKey;
use crate::time::{Millis, NEVER};
use crate::wait::{Lane, WaitList, WaiterId, next_visit};

/// The most waiters to answer in one run. The server writes their replies after it, outside the
/// time slice.
const BUDGET: usize = 512;
/// A large reply counts as one more waiter for each of these.
const BYTES_PER_WAITER: usize = 4096;

struct Run<'a, C> {
    engine: &'a Engine,
    ctx: &'a mut C,
    access: WriteAccess,
    now: Millis,
    budget: usize,
    time: TimeSlice<'a>,
}

/// Returns when it is next needed.
pub fn serve(engine: &Engine, ctx: &mut impl Context, access: WriteAccess, now: Millis) -> Millis {
    let mut run = Run::new(engine, ctx, access, now);
    let paused = access == WriteAccess::Paused;
    while !run.is_over() {
        if let Some(id) =
            run.list(|list| list.newest()).filter(|_| lines::are_displacing_keys(engine))
        {
            run.time_out(id);
        } else if let Some(id) = run.list(|list| list.overdue(now)) {
            // Timeouts come first, so that no stream of changes can put them off. The line is
            // visited before that, so that a waiter is not timed out beside a free lock.
            run.visit(&run.key_of(id).expect("a parked waiter"));
            run.time_out(id);
        } else if let Some(key) = run.list(|list| list.take_due_line(now)) {
            run.visit(&key);
        } else {
            match run.list(|list| list.next_in_queue(|gate| gate::next_turn(engine, gate, now))) {
                Some((turn, key)) if turn <= now && !paused => run.visit(&key),
                later => {
                    let turn = later.map_or(NEVER, |(turn, _)| turn);
                    let turn = turn.max(if paused { now + PAUSE_RETRY } else { now });
                    return run.list(|list| list.next_due()).min(turn);
                }
            }
        }
    }
    now
}

/// The reply for `CLIENT UNBLOCK`, if the client is a waiter.
pub fn interrupt(
    engine: &Engine,
    ctx: &mut impl Context,
    client: BlockedId,
) -> Option<Box<dyn Deferred>> {
    let id = lines::id_of(engine, client)?;
    let reply = Run::new(engine, ctx, WriteAccess::Paused, engine.host.now()).last_attempt(id);
    lines::remove(engine, id);
    reply
}

impl<'a, C: Context> Run<'a, C> {
    fn new(engine: &'a Engine, ctx: &'a mut C, access: WriteAccess, now: Millis) -> Self {
        Self { engine, ctx, access, now, budget: BUDGET, time: TimeSlice::begin(&*engine.host) }
    }

    /// Every run makes some progress.
    fn is_over(&self) -> bool {
        self.budget == 0 || self.budget < BUDGET && self.time.is_over()
    }

    fn list<T>(&self, body: impl FnOnce(&mut WaitList<Waiter>) -> T) -> T {
        self.engine.waiters.with(|waiters| body(&mut waiters.list))
    }

    fn key_of(&self, id: WaiterId) -> Option<DbKey> {
        self.list(|list| Some(list.get(id)?.0.clone()))
    }

    /// Redis 7 tells whether a node serves a key only by refusing a call. The command is one of ours,
    /// because `rename-command` can take any of the server's away.
    fn slot_moved(&mut self, key: &DbKey) -> bool {
        self.access == WriteAccess::Allowed
            && self.ctx.flags().cluster()
            && !self.ctx.serves(c"cache.inspect", key.into())
    }

    fn visit(&mut self, key: &DbKey) {
        let mut visit = Visit::new(self.access, self.slot_moved(key), self.now);
        let (mut lanes, mut gate, now) = (Lane::ALL.to_vec(), None, self.now);
        while let Some((id, lane)) = self.list(|list| list.next(key, &lanes)) {
            match self.attempt(id, key, &mut visit) {
                Attempt::Wait { until, queue_at } => {
                    gate = queue_at;
                    lanes.retain(|other| *other != lane);
                    self.list(|list| list.wake_by(key, next_visit(until, now)));
                }
                Attempt::Done(reply) => {
                    self.answer(id, reply);
                    if self.is_over() {
                        self.list(|list| list.wake_by(key, now));
                        return;
                    }
                }
            }
        }
        // During a pause no gate is asked, and the line keeps its place.
        if self.access != WriteAccess::Paused {
            self.list(|list| list.queue_at(key, gate));
        }
    }

    /// Answers a waiter without granting it a lock, unless it has had its answer.
    fn time_out(&mut self, id: WaiterId) {
        if let Some(reply) = self.last_attempt(id) {
            self.answer(id, reply);
        }
    }

    fn last_attempt(&mut self, id: WaiterId) -> Option<Box<dyn Deferred>> {
        let (key, mut visit) = (self.key_of(id)?, Visit::new(self.access, false, self.now));
        self.engine.stats.add(Stat::WaitTimeouts, 1);
        visit.timed_out = true;
        match self.attempt(id, &key, &mut visit) {
            Attempt::Done(reply) => Some(reply),
            Attempt::Wait { .. } => unreachable!("checked in the attempt"),
        }
    }

    /// A job that panics ends in an error, so that it cannot hold up its line.
    fn attempt(&mut self, id: WaiterId, key: &DbKey, visit: &mut Visit) -> Attempt {
        self.budget = self.budget.saturating_sub(1);
        catch(|| self.try_attempt(id, key, visit))
            .unwrap_or_else(|| Err(Error::internal()))
            .unwrap_or_else(|error| Attempt::Done(Box::new(Value::Error(error))))
    }

    fn try_attempt(&mut self, id: WaiterId, key: &DbKey, visit: &mut Visit) -> Result<Attempt> {
        if visit.access == WriteAccess::Replica {
            // Redis releases blocked clients by itself on a demotion, but Valkey's FAILOVER does not.
            return Err(Error::new("UNBLOCKED the server became a replica during the wait"));
        }
        let job = self.list(|list| {
            visit.handed = list.handed_to(id);
            let (_, waiter) = list.get(id).expect("a parked waiter");
            visit.client = waiter.client;
            waiter.blocked.is_permitted().then_some(waiter.job)
        });
        let attempt = match job {
            Some(Job::Read(job)) => cache::wait::attempt(self.engine, self.ctx, key, &job, visit)?,
            Some(Job::Claim(job)) => {
                queue::claim::attempt(self.engine, self.ctx, key.into(), &job, visit)?
            }
            None => {
                return Err(Error::new(
                    "NOPERM the user lost its permission for this command during the wait",
                ));
            }
        };
        if let Attempt::Wait { .. } = attempt {
            assert!(!visit.timed_out, "a waiter that has timed out is done");
            // No fill can come to a node that has stopped serving the slot, so nobody waits there.
            visit.may_write()?;
        }
        Ok(attempt)
    }

    fn answer(&mut self, id: WaiterId, reply: Box<dyn Deferred>) {
        self.budget = self.budget.saturating_sub(reply.weight() / BYTES_PER_WAITER);
        if let Some(client) = lines::remove(self.engine, id) {
            client.answer(reply);
        }
    }
}
