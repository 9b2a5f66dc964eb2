//! What the timer's jobs share. `background` runs them.

use crate::host::Host;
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
    pub fn of(host: &dyn Host) -> Self {
        if host.is_replica() {
            Self::Replica
        } else if host.writes_paused() {
            Self::Paused
        } else {
            Self::Allowed
        }
    }
}

/// The time that a job may take before the server gets back to its clients.
pub struct TimeSlice<'a> {
    host: &'a dyn Host,
    began: Millis,
}

impl<'a> TimeSlice<'a> {
    pub fn begin(host: &'a dyn Host) -> Self {
        Self { host, began: host.monotonic() }
    }

    pub fn is_over(&self) -> bool {
        self.host.has_run_too_long(self.began)
    }
}
