//! A token bucket that holds one second's worth.
//!
//! It counts in thousandths of a lock, so that at `rate` per second exactly `rate` of them come
//! back each millisecond: no rate is rounded, however high or low.

use crate::time::{Millis, SECOND};

const LOCK: i64 = 1000;

/// Kept as what has been used, so that a new bucket is full and the rate can change at any time.
#[derive(Default)]
pub struct Bucket {
    used: i64,
    as_of: Millis,
}

impl Bucket {
    fn used_at(&self, rate: i64, now: Millis) -> i64 {
        let elapsed = (now - self.as_of).clamp(0, SECOND);
        (self.used.min(rate * LOCK) - elapsed * rate).max(0)
    }

    pub fn ready_at(&self, rate: i64, now: Millis) -> Millis {
        let lacking = self.used_at(rate, now) + LOCK - rate * LOCK;
        if lacking <= 0 { now } else { now + (lacking + rate - 1) / rate }
    }

    /// Refills the bucket for time that its clock has left out.
    pub fn catch_up(&mut self, missed: Millis) {
        self.as_of -= missed;
    }

    pub fn take(&mut self, rate: i64, now: Millis) {
        *self = Self { used: self.used_at(rate, now) + LOCK, as_of: now };
    }
}
