//! The server's gates, their setting and their clock.

use crate::gate::{self, Clock, Gate, GateId, Gates, HEARTBEAT, LockId, Spec};
use crate::host::{self, Global, Text};
use crate::time::{Millis, NEVER};

static GATES: Global<(Gates, Clock)> = Global::new((Gates::new(), Clock::new()));

pub static SETTING: Text<Vec<Spec>> = Text::new(c"gates", c"", gate::parse, |specs| {
    GATES.with(|(gates, _)| gates.configure(specs.clone()));
    // Callers that are parked at a gate may have to move on.
    host::run_timer_by(0);
});

/// Runs `body` with the time, unless there are no gates. Gates are neither stored nor replicated,
/// so they can have a clock of their own.
pub fn with<T>(body: impl FnOnce(&mut Gates, Millis) -> T) -> Option<T> {
    GATES.with(|(gates, clock)| {
        if gates.is_empty() {
            return None;
        }
        let had_loads = gates.has_loads();
        let now = gates.read_clock(clock, host::monotonic(), host::writes_paused());
        let result = body(gates, now);
        if !had_loads && gates.has_loads() {
            host::run_timer_by(host::now() + HEARTBEAT);
        }
        Some(result)
    })
}

/// After a change of role, the tokens that are out will come back to another server.
pub fn reset() {
    GATES.with(|(gates, _)| gates.reset());
}

/// The timer's job. Returns when it is next needed.
pub fn sweep(wall_clock: Millis) -> Millis {
    let next =
        with(|gates, now| Some(gates.sweep(now)).filter(|&end| end != NEVER).map(|end| end - now));
    next.flatten().map_or(NEVER, |left| wall_clock + left.min(HEARTBEAT))
}

/// When the oldest caller parked at a gate should ask again. `NEVER` while that takes a load's end.
pub fn next_turn(gate: GateId, wall_clock: Millis) -> Millis {
    let left = with(|gates, now| gates.get(gate).map(|gate| gate.next_turn(now) - now));
    wall_clock.saturating_add(left.flatten().unwrap_or(0))
}

/// How long a caller for this key would have to wait for its gate.
pub fn retry_in(key: &[u8]) -> Millis {
    with(|gates, now| Some(gates.for_key(key)?.open_at(now) - now)).flatten().unwrap_or(0)
}

/// Lends `body` a test of whether a gate's `timeout` still keeps a load in flight.
pub fn with_kept<T>(body: impl FnOnce(&dyn Fn(LockId) -> bool) -> T) -> T {
    GATES.with(|(gates, _)| {
        let patient: Vec<_> =
            gates.iter().filter(|gate| gate.spec.limits.timeout.is_some()).collect();
        body(&|lock| patient.iter().any(|gate| gate.is_in_flight(lock)))
    })
}

/// The pattern of the gate that has admitted a load of this key.
pub fn pattern_of(lock: LockId, key: &[u8]) -> Option<Vec<u8>> {
    GATES.with(|(gates, _)| {
        gates
            .for_key(key)
            .filter(|gate| gate.is_in_flight(lock))
            .map(|gate| gate.spec.pattern.text())
    })
}

pub fn memory() -> usize {
    GATES.with(|(gates, _)| gates.memory())
}

pub fn tripped() -> usize {
    GATES.with(|(gates, _)| gates.iter().filter(|gate| gate.is_tripped()).count())
}

/// Maps each gate, with its dead loads swept and the time on its clock.
pub fn map<T>(describe: impl Fn(&Gate, Millis) -> T) -> Vec<T> {
    let all = with(|gates, now| {
        gates.sweep(now);
        gates.iter().map(|gate| describe(gate, now)).collect()
    });
    all.unwrap_or_default()
}
