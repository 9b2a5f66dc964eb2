//! `INFO cache`.

use super::{gates, queues, repeats, stats, waiters};
use crate::cache::Schedule;
use crate::host::Info;

pub fn report(info: &mut Info) {
    stats::for_each(|name, count| info.field(name, count));
    for (name, gauge) in [
        ("waiters", waiters::total()),
        ("waiters_bytes", waiters::memory()),
        ("repeats_pending", repeats::read(Schedule::repeats)),
        ("repeats_bytes", repeats::read(Schedule::memory)),
        ("gates_open", gates::tripped()),
        ("wb_backlog", queues::backlog()),
    ] {
        info.field(name, gauge as u64);
    }
}
