//! The module's one timer, and the server's events. An idle module has no timer armed.

use super::{bloom, gates, lock, repeats, waiting, write_behind};
use crate::host::{self, Ctx, Event, Timer};
use crate::time::Millis;

/// How soon to try again when writes are paused. The server does not tell when a pause ends.
pub const PAUSE_RETRY: Millis = 10;

static TIMER: Timer = Timer::new(run);

pub fn run_by(time: Millis) {
    TIMER.run_by(time);
}

/// Whether a timer may write. The server checks this for commands, but not for timers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Footing {
    Writable,
    Paused,
    Replica,
}

/// Each job does a bounded amount of work, and asks to run again at once if more is due.
fn run(ctx: &mut Ctx, now: Millis) -> Millis {
    let footing = if ctx.is_replica() {
        Footing::Replica
    } else if host::writes_paused() {
        Footing::Paused
    } else {
        Footing::Writable
    };
    let orphans = lock::release_orphans(ctx, footing, now);
    let repeats = repeats::fire(ctx, footing, now);
    let waiters = waiting::serve(ctx, footing, now);
    orphans.min(repeats).min(waiters).min(gates::sweep(now))
}

pub fn on_event(event: Event) {
    match event {
        Event::KeysReplaced => waiting::wake_all(),
        Event::RoleChanged => {
            gates::reset();
            bloom::rebuild::ROLE_CHANGES.add(1);
            waiting::wake_all();
            run_by(0);
        }
        Event::LoadStarted => repeats::load_started(),
        Event::LoadEnded { succeeded } => repeats::load_ended(succeeded),
        Event::ReplicaOnline => repeats::replica_joined(),
        Event::ConfigChanged => write_behind::forget_policy(),
    }
}
