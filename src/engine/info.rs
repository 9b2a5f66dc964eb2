//! `INFO cache`.

use super::{gates, queues, repeats, stats, tags, waiters};
use crate::cache::Schedule;
use crate::host::{Flags, Info};

pub fn report(info: &mut Info) {
    stats::for_each(|name, count| info.field(name, count));
    for (name, gauge) in [
        ("waiters", waiters::total()),
        ("waiters_bytes", waiters::memory()),
        ("repeats_pending", repeats::read(Schedule::repeats)),
        ("repeats_bytes", repeats::read(Schedule::memory)),
        ("tags", tags::index::with(|tags| tags.count())),
        // A replica leaves the sweep to its primary.
        (
            "tag_sweeps_pending",
            if Flags::of_server().replica() { 0 } else { tags::sweep::pending() },
        ),
        ("tag_history", tags::index::with(|tags| tags.history_len())),
        ("tag_history_bytes", tags::index::with(|tags| tags.history_memory())),
        ("gates_open", gates::tripped()),
        ("wb_backlog", queues::backlog()),
        ("wb_bytes", queues::backlog_bytes()),
    ] {
        info.field(name, gauge as u64);
    }
}
