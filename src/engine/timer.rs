//! What the timer's jobs share. `background` runs them.

use crate::host::{Context, Host, Section};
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

/// The error with which the server refuses writes, if not for memory.
pub fn refuses_writes(host: &dyn Host, ctx: &mut impl Context) -> Option<&'static str> {
    let has_failed = |field| host.info(Section::Persistence, field).is_some_and(|it| it == "err");
    let mut setting = |name| ctx.setting(name).unwrap_or_default();
    let needs_snapshots =
        setting("stop-writes-on-bgsave-error") == "yes" && !setting("save").is_empty();
    if has_failed(c"aof_last_write_status")
        || needs_snapshots && has_failed(c"rdb_last_bgsave_status")
    {
        return Some("MISCONF");
    }
    let good: u32 = host.info(Section::Replication, c"min_slaves_good_slaves")?.parse().ok()?;
    (!host.is_replica() && good < setting("min-replicas-to-write").parse().ok()?)
        .then_some("NOREPLICAS")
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
