//! The `cache.*` settings, apart from the gates.

use super::memory::MemoryLimit;
use super::plain_get;
use crate::cache::Lease;
use crate::error::Result;
use crate::host::{Flag, Number, Setup};
use crate::time::{DAY, HOUR, Millis, TEN_YEARS};

pub static LOCK_TTL: Number = Number::new(c"lock-ttl-ms", 3000, 1..=HOUR);
pub static LATE_FILL: Number = Number::new(c"late-fill-ms", 30_000, 0..=HOUR);
pub static BACKOFF: Number = Number::new(c"backoff-ms", 1000, 0..=HOUR);
pub static PASS: Number = Number::new(c"pass-ms", 1000, 0..=HOUR);
pub static NULL_TTL: Number = Number::new(c"null-ttl-ms", 60_000, 1..=TEN_YEARS);
pub static VERSION_HOLD: Number = Number::new(c"version-hold-ms", 10_000, 0..=HOUR);
pub static TAG_HISTORY: Number = Number::new(c"tag-history-ms", 300_000, 0..=DAY);
pub static JITTER_PERCENT: Number = Number::new(c"jitter-percent", 10, 0..=100);
pub static BLOOM_MAX_BYTES: Number = Number::bytes(c"bloom-max-bytes", 2 << 30, 1..=i64::MAX);
pub static MAXMEMORY_REPEATS: MemoryLimit = MemoryLimit::new(c"maxmemory-repeats", c"10%");
pub static MAXMEMORY_WAITERS: MemoryLimit = MemoryLimit::new(c"maxmemory-waiters", c"5%");
pub static MAXMEMORY_GATES: MemoryLimit = MemoryLimit::new(c"maxmemory-gates", c"5%");
pub static MAXMEMORY_TAG_HISTORY: MemoryLimit = MemoryLimit::new(c"maxmemory-tag-history", c"2%");
pub static MAXMEMORY_QUEUES: MemoryLimit = MemoryLimit::new(c"maxmemory-queues", c"0");
pub static BF_ALIASES: Flag = Flag::new(c"bf-aliases", None);
pub static PLAIN_GET: Flag = Flag::new(c"plain-get", Some(plain_get::apply));

pub fn register(setup: &mut Setup) -> Result {
    for number in [
        &LOCK_TTL,
        &LATE_FILL,
        &BACKOFF,
        &PASS,
        &NULL_TTL,
        &VERSION_HOLD,
        &TAG_HISTORY,
        &JITTER_PERCENT,
        &BLOOM_MAX_BYTES,
    ] {
        setup.number(number)?;
    }
    for limit in [
        &MAXMEMORY_REPEATS,
        &MAXMEMORY_WAITERS,
        &MAXMEMORY_GATES,
        &MAXMEMORY_TAG_HISTORY,
        &MAXMEMORY_QUEUES,
    ] {
        setup.text(&limit.0)?;
    }
    setup.flag(&BF_ALIASES)?;
    setup.flag(&PLAIN_GET)
}

pub fn lease(lock_ttl: Option<Millis>) -> Lease {
    Lease { ttl: lock_ttl.unwrap_or_else(|| LOCK_TTL.get()), late_fill: LATE_FILL.get() }
}
