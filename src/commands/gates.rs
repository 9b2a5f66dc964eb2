//! The server's gates, and `CACHE.GATES`. Only the granting and ending of locks comes here.

use super::background;
use crate::cache::{Round, Token};
use crate::error::Result;
use crate::gate::{self, Gate, Gates, Outcome};
use crate::host::{self, Argv, Ctx, Global, Str, Text, Value};
use crate::time::{Millis, NEVER};

/// Dead loads are swept whenever a gate is consulted. The timer only reclaims their memory on an
/// idle gate, so it can be lazy.
const SWEEP_DELAY: Millis = 100;

static GATES: Global<Gates> = Global::new(Gates::new());

pub static SETTING: Text = Text::new(c"gates", |text| gate::parse(text).map(drop), configure);

fn configure(text: &[u8]) {
    let specs = gate::parse(text).expect("checked when it was set");
    GATES.with(|gates| gates.configure(specs));
}

/// Runs `body` with the time, unless there are no gates. Gates are neither stored nor replicated,
/// so they can use a clock that never steps.
fn with_gates<T>(body: impl FnOnce(&mut Gates, Millis) -> T) -> Option<T> {
    GATES.with(|gates| (!gates.is_empty()).then(|| body(gates, host::monotonic())))
}

/// Counts a load as begun, or returns how long until one can be.
pub fn admit(name: &Str, token: Token, lock_ttl: Millis) -> Option<Millis> {
    let admitted = with_gates(|gates, now| {
        gates.admit(name.bytes(), token.holder.get(), now + lock_ttl, now)
    })?;
    admitted.inspect(|()| sweep_after(lock_ttl)).err()
}

pub fn renew(name: &Str, token: Token, lock_ttl: Millis) {
    if with_gates(|gates, now| gates.renew(name.bytes(), token.holder.get(), now + lock_ttl, now))
        .is_some()
    {
        sweep_after(lock_ttl);
    }
}

/// A token has come back, whether or not its key still honours it.
pub fn end(token: Option<Token>, outcome: Outcome) {
    if let Some(token) = token {
        with_gates(|gates, now| gates.end(token.holder.get(), outcome, now));
    }
}

/// A lock has run out. Its load ends now, even if the gate's own clock is a moment behind.
pub fn ran_out(round: Round) {
    end(round.holder.map(|holder| Token { round: round.id, holder }), Outcome::Failed);
}

/// After a change of role, the tokens that are out will come back to another server.
pub fn reset() {
    GATES.with(Gates::reset);
}

fn sweep_after(lock_ttl: Millis) {
    background::run_by(host::now() + lock_ttl + SWEEP_DELAY);
}

/// Returns when it is next needed.
pub fn sweep(wall_clock: Millis) -> Millis {
    let left = with_gates(|gates, now| {
        Some(gates.sweep(now)).filter(|&next| next != NEVER).map(|next| next - now)
    });
    left.flatten()
        .map_or(NEVER, |left| if left > 0 { wall_clock + left + SWEEP_DELAY } else { wall_clock })
}

pub fn tripped() -> usize {
    GATES.with(|gates| gates.iter().filter(|gate| gate.is_tripped()).count())
}

pub fn gates(ctx: &mut Ctx, _: Argv) -> Result {
    let all = with_gates(|gates, now| {
        gates.sweep(now);
        gates.iter().map(|gate| describe(gate, now)).collect()
    });
    ctx.reply().value(&Value::Array(all.unwrap_or_default()));
    Ok(())
}

fn describe(gate: &Gate, now: Millis) -> Value {
    let limits = gate.spec.limits;
    let of_breaker = |setting: i64| Value::from(limits.trip.map(|_| setting));
    let percentage = |parts: i64| Value::from(format!("{}%", parts as f64 / 10_000.0).as_bytes());
    Value::Map(vec![
        ("pattern", [&*gate.spec.prefix, b"*"].concat()[..].into()),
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
    ])
}
