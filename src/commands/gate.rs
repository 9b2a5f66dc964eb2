//! `CACHE.GATES`.

use crate::engine::{Engine, gate, wait};
use crate::error::Result;
use crate::gate::Gate;
use crate::host::{Argument, Call, Deferred, Value};
use crate::time::Millis;

pub fn gates(engine: &Engine, call: &mut impl Call, _: &[impl Argument]) -> Result {
    Value::Array(gate::map(engine, |gate, now| describe(engine, gate, now))).send(&call.reply());
    Ok(())
}

fn describe(engine: &Engine, gate: &Gate, now: Millis) -> Value {
    let limits = gate.spec.limits;
    let of_breaker = |setting: i64| Value::from(limits.trip.map(|_| setting));
    let percentage = |parts: i64| Value::from(format!("{}%", parts as f64 / 10_000.0).as_bytes());
    Value::Map(vec![
        ("pattern", gate.spec.pattern.text()[..].into()),
        ("rate", limits.rate.into()),
        ("concurrency", limits.concurrency.into()),
        ("trip", limits.trip.map_or(Value::Nil, percentage)),
        ("min-loads", of_breaker(limits.min_loads)),
        ("window", of_breaker(limits.window)),
        ("cooldown", of_breaker(limits.cooldown)),
        ("breaker", gate.breaker_state(now).into()),
        ("in-flight", Value::count(gate.in_flight())),
        ("granted", Value::count(gate.granted)),
        ("shed", Value::count(gate.shed)),
        ("failed", Value::count(gate.failed)),
        ("queue", limits.queue.into()),
        ("timeout", limits.timeout.into()),
        ("enforce", if limits.enforce { "yes" } else { "no" }.into()),
        ("queued", Value::count(wait::queue_view(engine, gate.id, None).callers)),
        ("would-shed", Value::count(gate.would_shed)),
    ])
}
