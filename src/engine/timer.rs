//! What the timer's jobs share. `background` runs them.

use crate::host::{self, Ctx};
use crate::time::Millis;

/// How soon to try again when writes are paused. The server does not tell when a pause ends.
pub const PAUSE_RETRY: Millis = 10;

/// Whether a timer may write. The server checks this for commands, but not for timers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteAccess {
    Allowed,
    Paused,
    Replica,
}

impl WriteAccess {
    pub fn of(ctx: &Ctx) -> Self {
        if ctx.is_replica() {
            Self::Replica
        } else if host::writes_paused() {
            Self::Paused
        } else {
            Self::Allowed
        }
    }
}

/// The time that a job may take before the server gets back to its clients.
pub struct TimeSlice {
    ends_at: Millis,
}

impl TimeSlice {
    /// The clock is rounded down, so this is between one and two milliseconds.
    pub fn begin() -> Self {
        Self { ends_at: host::monotonic() + 2 }
    }

    pub fn is_over(&self) -> bool {
        host::monotonic() >= self.ends_at
    }
}
