//! `INFO cache`.

use super::waiting;
use crate::cache::Status;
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
}
