//! A reader that waits: each time that its key may have changed, it reads again.

use super::lock::note_undelivered;
use super::read::{self, Caller, Lookup, OwnedAnswer};
use crate::cache::{Answer, DbKey, Reading, Status, Version};
use crate::engine::observe::families;
use crate::engine::stats;
use crate::engine::waiters::{self, Attempt, Job, Visit};
use crate::error::Result;
use crate::failpoint;
use crate::host::{Call, Ctx, Str, Undo, Value};
use crate::syntax::ReadOptions;
use crate::time::NEVER;
use crate::wait::{HandOver, Lane};

/// Parks a client that is to be told `busy`, if it has asked to wait and can. Returns whether it has.
pub fn park(call: &mut Call, name: &Str, options: &ReadOptions, outcome: &OwnedAnswer) -> bool {
    let retry_in = if outcome.queue_at.is_some() { NEVER } else { outcome.answer.ttl };
    let parked = outcome.answer.status == Status::Busy
        && waiters::park(call, name, *options, options.wait, retry_in);
    if let Some(gate) = outcome.queue_at.filter(|_| parked) {
        waiters::queue_at(call.db(), name, gate);
    }
    parked
}

impl Job for ReadOptions {
    fn lane(&self) -> Lane {
        if self.logical { Lane::Logical } else { Lane::Fresh }
    }

    fn attempt(&self, ctx: &mut Ctx, name: &Str, visit: &Visit) -> Result<Attempt> {
        failpoint::panic_at_waiter(self.wait);
        let (key, caller) = (ctx.read(name), Caller::Waiter(visit));
        let (lookup, floor) = (read::look(&key, self, caller)?, read::floor(&key, self));
        let reading = match lookup {
            Lookup::Answered(answer, _) => Reading::Settled(answer),
            Lookup::WantsLoad(seen) => seen,
        };
        if let Some(handed) = visit.handed.clone().filter(|_| !reading.serves_fresh()) {
            stats::HANDED_OVER.add(1);
            let (status, value) = match handed {
                HandOver::Value(value) => (Status::Hit, Value::Bytes(value)),
                HandOver::NoRow => (Status::Absent, Value::Nil),
            };
            return Ok(Attempt::Done {
                reply: reply(name, status.answer(0), value, floor, self),
                undo: None,
            });
        }
        if let Lookup::Answered(answer, value) = lookup {
            let value = value.map_or(Value::Nil, |value| visit.share(value));
            return Ok(Attempt::Done {
                reply: reply(name, answer, value, floor, self),
                undo: None,
            });
        }
        drop(key);
        let OwnedAnswer { answer, value, queue_at } =
            read::lock(ctx, name, self, reading, None, caller)?;
        if answer.status == Status::Busy && !visit.timed_out {
            visit.queue_at.set(queue_at);
            // A gate's queue is woken from its head.
            return Ok(Attempt::WaitUntil(if queue_at.is_some() {
                NEVER
            } else {
                visit.now + answer.ttl
            }));
        }
        stats::READ_TIMEOUTS.add((answer.status == Status::Busy).into());
        let undo = answer.token.map(|token| {
            let key = DbKey::new(ctx.db(), name.bytes());
            Box::new(move || note_undelivered(key, token)) as Undo
        });
        Ok(Attempt::Done {
            reply: reply(name, answer, value.map_or(Value::Nil, Value::Bytes), floor, self),
            undo,
        })
    }
}

fn reply(
    name: &Str,
    answer: Answer,
    value: Value,
    floor: Option<Version>,
    options: &ReadOptions,
) -> Value {
    families::answered(name.bytes(), answer.status);
    let token = answer.token.map_or(Value::Nil, |token| token.text()[..].into());
    let mut reply = vec![answer.status.name().into(), value, token];
    reply.extend(options.with_ttl.then_some(Value::Int(answer.ttl)));
    reply.extend(
        options
            .with_version
            .then(|| floor.map(|floor| Value::from(floor.to_string().as_bytes())).into()),
    );
    Value::Array(reply)
}
