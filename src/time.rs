//! The unit of time. The pure cores are handed the time and never read a clock.

/// A span, or an instant in Unix time, in milliseconds.
pub type Millis = i64;

/// The deadline of something that has none.
pub const NEVER: Millis = Millis::MAX;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;
pub const TEN_YEARS: Millis = 3650 * DAY;

/// The time left until `deadline`, or -1 if it never comes, as `PTTL` gives it.
pub fn time_left(deadline: Millis, now: Millis) -> Millis {
    if deadline == NEVER { -1 } else { (deadline - now).max(0) }
}
