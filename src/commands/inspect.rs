//! `CACHE.INSPECT`. It takes nothing, changes nothing, and never shows a token.

use crate::bloom::RebuildState;
use crate::cache::{Content, Status};
use crate::engine::bloom::StoredFilter;
use crate::engine::bloom::guard::why_open;
use crate::engine::cache::{repeat, store};
use crate::engine::change::open;
use crate::engine::queue::StoredQueue;
use crate::engine::recovery::distrust;
use crate::engine::{Engine, wait};
use crate::error::Result;
use crate::host::{Argument, Call, Deferred, Key, Kind, Reply, Value};
use crate::queue::Queue;
use crate::time::{Millis, time_left};

type Field = (&'static str, Value);
type Fields = Vec<Field>;

pub fn inspect(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (name, now) = (call.key(&argv[1]), engine.host.now());
    let (out, key) = (call.reply(), call.peek(name));
    let open = open::count(engine, name);
    if key.kind() == Kind::Missing && open == 0 {
        out.nil();
        return Ok(());
    }
    if let Some(filter) = key.native::<StoredFilter>() {
        Value::Map(describe_filter(engine, filter)).send(&out);
        return Ok(());
    }
    let waiters = ("waiters", Value::count(wait::count(engine, name)));
    let mut fields = match key.native::<StoredQueue>() {
        Some(queue) => describe_queue(queue, now).into_iter().chain([waiters]).collect(),
        None => describe_cached(&key, repeat::count(engine, name), waiters, now)?,
    };
    fields.extend((open > 0).then(|| ("open", Value::count(open))));
    fields.extend(distrust::applies_to(engine, name).then_some(("distrusted", Value::Int(1))));
    Value::Map(fields).send(&out);
    Ok(())
}

fn describe_cached(key: &impl Key, repeats: usize, waiters: Field, now: Millis) -> Result<Fields> {
    let (entry, state) = (store::entry(key)?, store::state(key, now)?);
    let (condition, fresh_for) = match state.peek(now) {
        None => ("empty", 0),
        Some(answer) if answer.status == Status::Hit => ("fresh", answer.ttl),
        Some(answer) => (answer.status.name(), 0),
    };
    let left = |deadline: Millis| Value::Int(time_left(deadline, now));
    let round = state.round;
    let tags = entry.and_then(|entry| entry.tags()).filter(|_| state.content != Content::Nothing);
    let mut fields = vec![
        (
            "type",
            match key.kind() {
                Kind::Missing => "none",
                Kind::String => "string",
                Kind::Other => "entry",
            }
            .into(),
        ),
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
        ("repeats", Value::count(repeats)),
        waiters,
    ];
    if let Some(round) = round.filter(|round| round.passes(now)) {
        fields.push(("pass-ms", left(round.pass_until)));
    }
    if let Some(tags) = tags {
        fields.push(("tags", Value::Array(tags.names().map(Value::from).collect())));
    }
    if let Some(floor) = state.floor {
        fields.push(("floor", floor.version.to_string().as_bytes().into()));
        fields.push(("hold-ms", left(floor.held_until)));
    }
    Ok(fields)
}

fn describe_queue(queue: &Queue, now: Millis) -> Fields {
    vec![
        ("type", "queue".into()),
        ("backlog", Value::count(queue.len())),
        ("claimed", Value::count(queue.claimed())),
        ("oldest-ms", queue.oldest().map_or(0, |sequence| (now - sequence / 1000).max(0)).into()),
        ("sequence", queue.last_sequence().into()),
    ]
}

fn describe_filter(engine: &Engine, filter: &StoredFilter) -> Fields {
    let chain = filter.serving();
    let rebuild =
        filter.rebuild_state(engine.filters.role_changes.get()).map(|state| match state {
            RebuildState::Open => "open",
            RebuildState::Failed => "failed",
            RebuildState::Interrupted => "interrupted",
        });
    vec![
        ("type", "filter".into()),
        ("guards", Value::count(why_open(engine, filter).is_none())),
        ("reason", why_open(engine, filter).into()),
        ("error-rate", chain.rate().to_string().as_bytes().into()),
        ("capacity", Value::count(chain.capacity())),
        ("items", Value::count(chain.items())),
        ("layers", Value::count(chain.layers())),
        ("size", Value::count(filter.memory())),
        ("rebuild", rebuild.into()),
        ("rebuild-items", filter.replacement().map(|chain| Value::count(chain.items())).into()),
    ]
}
