//! A reader that waits: each time that its key may have changed, it reads again.

use std::any::Any;
use std::rc::Rc;

use super::read::{self, Caller, Lookup, OwnedAnswer};
use super::reply;
use crate::cache::{Answer, Reading, Status, Version};
use crate::engine::observe::families;
use crate::engine::wait::{self, Attempt, Job, Visit};
use crate::engine::{Engine, Stat, load};
use crate::error::Result;
use crate::failpoint;
use crate::host::{Call, Context, Deferred, KeyName, Reply};
use crate::key::DbKey;
use crate::syntax::ReadOptions;
use crate::time::NEVER;

/// Parks a client that is to be told `busy`, if it has asked to wait and can. Returns whether it has.
pub fn park(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    options: &ReadOptions,
    outcome: &OwnedAnswer,
) -> bool {
    let retry_in = if outcome.queue_at.is_some() { NEVER } else { outcome.answer.ttl };
    let parked = outcome.answer.status == Status::Busy
        && wait::park(engine, call, name, Job::Read(*options), options.wait, retry_in);
    if parked && outcome.queue_at.is_some() {
        wait::with_line(engine, name, |list, key| list.queue_at(key, outcome.queue_at));
        engine.host.run_timer_by(0);
    }
    parked
}

pub fn attempt(
    engine: &Engine,
    ctx: &mut impl Context,
    line: &DbKey,
    options: &ReadOptions,
    visit: &Visit,
) -> Result<Attempt> {
    failpoint::panic_at_waiter(options.wait);
    let (name, caller) = (KeyName::from(line), Caller::Waiter(visit));
    let key = ctx.read(name);
    let (lookup, floor) =
        (read::look(engine, name, &key, options, visit.now)?, read::floor(engine, &key, options));
    let done = |answer: Answer, value| {
        families::answered(engine, name, answer.status);
        Ok(Attempt::Done(Box::new(Answered {
            key: line.clone(),
            answer,
            value,
            floor,
            options: *options,
        })))
    };
    let reading = match lookup {
        Lookup::Answered(answer, _) => Reading::Settled(answer),
        Lookup::WantsLoad(seen) => seen,
    };
    if let Some(value) = visit.handed.clone().filter(|_| !reading.serves_fresh()) {
        engine.stats.add(Stat::HandedOver, 1);
        return done(if value.is_some() { Status::Hit } else { Status::Absent }.answer(0), value);
    }
    if let Lookup::Answered(answer, value) = lookup {
        return done(answer, value.map(|value| visit.share(value)));
    }
    drop(key);
    let OwnedAnswer { answer, value, queue_at } =
        read::lock(engine, ctx, name, options, reading, None, caller)?;
    if answer.status == Status::Busy && !visit.timed_out {
        // A gate's queue is woken from its head.
        let until = if queue_at.is_some() { NEVER } else { visit.now + answer.ttl };
        return Ok(Attempt::Wait { until, queue_at });
    }
    engine.stats.add(Stat::ReadTimeouts, (answer.status == Status::Busy).into());
    done(answer, value)
}

struct Answered {
    key: DbKey,
    answer: Answer,
    /// Shared, so that a thousand waiters hold one copy.
    value: Option<Rc<[u8]>>,
    floor: Option<Version>,
    options: ReadOptions,
}

impl Deferred for Answered {
    fn send(&self, out: &dyn Reply) {
        reply::send(out, self.answer, self.value.as_deref(), self.floor, &self.options);
    }

    fn weight(&self) -> usize {
        self.value.as_deref().map_or(0, <[u8]>::len)
    }
}

/// Notes a lock whose token reached nobody, so that the next waiter need not sit it out.
pub fn undelivered(engine: &Engine, reply: Box<dyn Any>) {
    if let Ok(reply) = reply.downcast::<Answered>()
        && let Some(token) = reply.answer.token
    {
        load::undelivered(engine, (&reply.key).into(), token);
        engine.waiters.with(|waiters| waiters.undelivered.push((reply.key, token)));
        engine.host.run_timer_by(0);
    }
}
