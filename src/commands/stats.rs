//! `INFO cache`.

use super::{gates, repeats, waiting, write_behind};
use crate::cache::{Schedule, Status};
use crate::host::{Counter, Info};

macro_rules! counters {
    ($($name:ident)*) => {
        $(pub static $name: Counter = Counter::new();)*
        static COUNTERS: &[(&str, &Counter)] = &[$((stringify!($name), &$name)),*];
    };
}

counters! {
    LOCKS_GRANTED LOCKS_RUN_OUT
    FILLS_ACCEPTED FILLS_LATE FILLS_OUTDATED FILLS_REFUSED WRITES_OVER_LOCK
    WAITS WAIT_TIMEOUTS
    REPEATS_FIRED
    WB_WRITES WB_CLAIMED WB_CLEANED
    GUARD_REJECTED GUARD_PASSED GUARD_OPEN
}

static ANSWERS: [Counter; Status::ALL.len()] = [const { Counter::new() }; Status::ALL.len()];

#[inline]
pub fn answered(status: Status) {
    ANSWERS[status as usize].add(1);
}

pub fn report(info: &mut Info) {
    for status in Status::ALL {
        info.field(status.name(), ANSWERS[status as usize].get());
    }
    for (name, counter) in COUNTERS {
        info.field(&name.to_ascii_lowercase(), counter.get());
    }
    info.field("waiters", waiting::total() as u64);
    info.field("repeats_pending", repeats::read(Schedule::repeats) as u64);
    info.field("repeats_bytes", repeats::read(Schedule::memory) as u64);
    info.field("gates_open", gates::tripped() as u64);
    info.field("wb_backlog", write_behind::backlog() as u64);
}
