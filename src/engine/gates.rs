//! The server's gates, their setting and their clock.

use super::settings;
use crate::gate::{self, Gate, Gates, LoadId, Outcome, Spec};
use crate::host::{self, Global, Str, Text};
use crate::time::{Millis, NEVER};

/// Dead loads are swept whenever a gate is consulted. The timer only reclaims their memory on an
/// idle gate, so it can be lazy.
const SWEEP_DELAY: Millis = 100;

static GATES: Global<Gates> = Global::new(Gates::new());

pub static SETTING: Text<Vec<Spec>> = Text::new(c"gates", c"", gate::parse, |specs| {
    GATES.with(|gates| gates.configure(specs.clone()))
});

/// Runs `body` with the time, unless there are no gates. Gates are neither stored nor replicated,
/// so they can use a clock that never steps.
fn with_gates<T>(body: impl FnOnce(&mut Gates, Millis) -> T) -> Option<T> {
    GATES.with(|gates| (!gates.is_empty()).then(|| body(gates, host::monotonic())))
}

/// Counts a load as begun, or returns how long until one can be.
pub fn admit(name: &Str, load: LoadId, lock_ttl: Millis) -> Result<(), Millis> {
    with_gates(|gates, now| {
        if !settings::MAXMEMORY_GATES.allows(gates.memory()) && gates.has_gate_for(name.bytes()) {
            return Err((gates.sweep(now) - now).clamp(1, lock_ttl));
        }
        gates.admit(name.bytes(), load, now + lock_ttl, now)
    })
    .map_or(Ok(()), |admitted| admitted.inspect(|()| sweep_after(lock_ttl)))
}

pub fn renew(name: &Str, load: LoadId, lock_ttl: Millis) {
    if with_gates(|gates, now| gates.renew(name.bytes(), load, now + lock_ttl, now)).is_some() {
        sweep_after(lock_ttl);
    }
}

pub fn end(load: LoadId, outcome: Outcome) {
    with_gates(|gates, now| gates.end(load, outcome, now));
}

/// After a change of role, the tokens that are out will come back to another server.
pub fn reset() {
    GATES.with(Gates::reset);
}

fn sweep_after(lock_ttl: Millis) {
    host::run_timer_by(host::now() + lock_ttl + SWEEP_DELAY);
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

/// Maps each gate, with its dead loads swept and the time on its clock.
pub fn map<T>(describe: impl Fn(&Gate, Millis) -> T) -> Vec<T> {
    let all = with_gates(|gates, now| {
        gates.sweep(now);
        gates.iter().map(|gate| describe(gate, now)).collect()
    });
    all.unwrap_or_default()
}
