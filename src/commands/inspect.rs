//! `CACHE.INSPECT`. It takes nothing, changes nothing, and never shows a token.

use super::{bloom, repeats, store, waiting, write_behind};
use crate::bloom::Filter;
use crate::cache::{Place, Status};
use crate::error::Result;
use crate::host::{self, Argv, Ctx, Key, Kind, Value};
use crate::time::{Millis, time_left};

pub type Fields = Vec<(&'static str, Value)>;

pub fn inspect(ctx: &mut Ctx, argv: Argv) -> Result {
    let (name, now) = (argv[1], host::now());
    let key = ctx.peek(name);
    if key.kind() == Kind::Missing {
        ctx.reply().nil();
        return Ok(());
    }
    if let Some(filter) = key.native::<Filter>() {
        ctx.reply().value(&Value::Map(bloom::inspect::describe(filter)));
        return Ok(());
    }
    let mut fields = if let Some(queue) = key.native::<write_behind::Stored>() {
        write_behind::describe(queue, now)
    } else {
        cached(&key, &Place::new(ctx.db(), name.bytes()), now)?
    };
    fields.push(("waiters", Value::count(waiting::count(ctx.db(), name))));
    ctx.reply().value(&Value::Map(fields));
    Ok(())
}

fn cached(key: &Key, place: &Place, now: Millis) -> Result<Fields> {
    let (entry, state) = (store::entry(key)?, store::state(key, now)?);
    let (condition, fresh_for) = match state.peek(now) {
        None => ("empty", 0),
        Some(answer) if answer.status == Status::Hit => ("fresh", answer.ttl),
        Some(answer) => (answer.status.name(), 0),
    };
    let left = |deadline: Millis| Value::Int(time_left(deadline, now));
    let round = state.round;
    Ok(vec![
        ("type", if entry.is_some() { "entry" } else { "string" }.into()),
        ("state", condition.into()),
        ("size", Value::count(entry.map_or_else(|| key.string_len(), |entry| entry.tail().len()))),
        ("fresh-ms", fresh_for.into()),
        ("gone-ms", left(state.content.gone_at())),
        (
            "lock-ms",
            left(round.filter(|round| round.is_locked(now)).map_or(0, |round| round.lock_until)),
        ),
        ("round-ms", left(round.map_or(0, |round| round.closes_at))),
        ("outdated", Value::count(round.is_some_and(|round| round.outdated_until.is_some()))),
        ("backoff-ms", left(state.backoff_until)),
        (
            "repeats",
            Value::count(
                repeats::read(|schedule| schedule.get(place)).map_or(0, |pending| pending.count()),
            ),
        ),
    ])
}
