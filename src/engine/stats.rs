//! The counters of `INFO cache`.

use crate::cache::Status;
use crate::host::Counter;

macro_rules! counters {
    ($($name:ident)*) => {
        $(pub static $name: Counter = Counter::new();)*
        static COUNTERS: &[(&str, &Counter)] = &[$((stringify!($name), &$name)),*];
    };
}

counters! {
    LOCKS_GRANTED LOCKS_RUN_OUT
    FILLS_ACCEPTED FILLS_LATE FILLS_OUTDATED FILLS_REFUSED WRITES_OVER_LOCK
    WAITS WAITS_REFUSED WAIT_TIMEOUTS HANDED_OVER
    REPEATS_FIRED
    TAG_INVALIDATIONS TAG_SWEPT
    WB_WRITES WB_CLAIMED WB_CLEANED
    GUARD_REJECTED GUARD_PASSED GUARD_OPEN
}

/// Waits of readers that ended in `busy`. `WAIT_TIMEOUTS` also counts idle workers.
pub static READ_TIMEOUTS: Counter = Counter::new();
/// Attempts to claim, even from an empty queue.
pub static CLAIMS: Counter = Counter::new();

static ANSWERS: [Counter; Status::ALL.len()] = [const { Counter::new() }; Status::ALL.len()];

#[inline]
pub fn answered(status: Status) {
    ANSWERS[status as usize].add(1);
}

pub fn for_each(mut visit: impl FnMut(&str, u64)) {
    for status in Status::ALL {
        visit(status.name(), ANSWERS[status as usize].get());
    }
    for (name, counter) in COUNTERS {
        visit(&name.to_ascii_lowercase(), counter.get());
    }
}
