//! A reader that waits: each time that its key may have changed, it reads again.

use super::lock::note_undelivered;
use super::read::{self, Caller, Lookup};
use crate::cache::{Answer, DbKey, Status};
use crate::engine::stats;
use crate::engine::waiters::{Attempt, Job, Visit};
use crate::error::Result;
use crate::failpoint;
use crate::host::{Ctx, Str, Undo, Value};
use crate::syntax::ReadOptions;
use crate::time::MINUTE;
use crate::wait::Lane;

impl Job for ReadOptions {
    fn lane(&self) -> Lane {
        if self.logical { Lane::Logical } else { Lane::Fresh }
    }

    fn attempt(&self, ctx: &mut Ctx, name: &Str, visit: &Visit) -> Result<Attempt> {
        if self.wait == 59 * MINUTE {
            failpoint::panic_at("waiter");
        }
        let (key, caller) = (ctx.read(name), Caller::Waiter(visit));
        let seen = match read::look(&key, self, caller)? {
            Lookup::Answered(answer, value) => {
                let value = value.map_or(Value::Nil, |value| visit.share(value));
                return Ok(Attempt::Done { reply: reply(answer, value, self), undo: None });
            }
            Lookup::WantsLoad(seen) => seen,
        };
        drop(key);
        let (answer, value) = read::lock(ctx, name, self, seen, None, caller)?;
        if answer.status == Status::Busy && !visit.last {
            return Ok(Attempt::WaitUntil(visit.now + answer.ttl));
        }
        let undo = answer.token.map(|token| {
            let key = DbKey::new(ctx.db(), name.bytes());
            Box::new(move || note_undelivered(key, token)) as Undo
        });
        Ok(Attempt::Done {
            reply: reply(answer, value.map_or(Value::Nil, Value::Bytes), self),
            undo,
        })
    }
}

fn reply(answer: Answer, value: Value, options: &ReadOptions) -> Value {
    stats::answered(answer.status);
    let token = answer.token.map_or(Value::Nil, |token| token.text()[..].into());
    let mut reply = vec![answer.status.name().into(), value, token];
    reply.extend(options.with_ttl.then_some(Value::Int(answer.ttl)));
    Value::Array(reply)
}
