//! The gates' clock and their timer's job.

use super::state::Engine;
use crate::gate::{Gate, GateId, Gates, HEARTBEAT};
use crate::time::{Millis, NEVER};

/// Runs `body` with the time, unless there are no gates. Gates are neither stored nor replicated,
/// so they can have a clock of their own.
#[inline]
pub fn with<T>(engine: &Engine, body: impl FnOnce(&mut Gates, Millis) -> T) -> Option<T> {
    engine.gates.with(|gates| {
        if gates.is_empty() {
            return None;
        }
        let (host, had_loads) = (&engine.host, gates.has_loads());
        let now = gates.read_clock(host.monotonic(), host.writes_paused());
        let result = body(gates, now);
        if !had_loads && gates.has_loads() {
            host.run_timer_by(host.now() + HEARTBEAT);
        }
        Some(result)
    })
}

/// The timer's job. Returns when it is next needed.
pub fn sweep(engine: &Engine, wall_clock: Millis) -> Millis {
    let left = with(engine, |gates, now| {
        Some(gates.sweep(now)).filter(|&end| end != NEVER).map(|end| end - now)
    });
    left.flatten().map_or(NEVER, |left| wall_clock + left.min(HEARTBEAT))
}

/// When the oldest caller parked at a gate should ask again. `NEVER` while that takes a load's end.
pub fn next_turn(engine: &Engine, gate: GateId, wall_clock: Millis) -> Millis {
    let left = with(engine, |gates, now| gates.get(gate).map(|gate| gate.next_turn(now) - now));
    wall_clock.saturating_add(left.flatten().unwrap_or(0))
}

/// How long a caller for this key would have to wait for its gate.
pub fn retry_in(engine: &Engine, key: &[u8]) -> Millis {
    with(engine, |gates, now| Some(gates.for_key(key)?.open_at(now) - now)).flatten().unwrap_or(0)
}

/// What the slots and the records of their loads take.
pub fn memory(engine: &Engine, gates: &Gates) -> usize {
    gates.memory() + engine.loads.with(|loads| loads.gated_memory())
}

/// Maps each gate, with its dead loads swept and the time on its clock.
pub fn map<T>(engine: &Engine, describe: impl Fn(&Gate, Millis) -> T) -> Vec<T> {
    let all = with(engine, |gates, now| {
        gates.sweep(now);
        gates.iter().map(|gate| describe(gate, now)).collect()
    });
    all.unwrap_or_default()
}
