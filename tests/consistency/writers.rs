//! Writers, which commit a row and then tell the cache until it has acknowledged.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::actors::Actor;
use super::history::Invalidation;
use super::readers::write_through;
use super::world::Row;
use super::world::Workload::{CacheAside, HotRow, LaggingReplica, Pages, WriteThrough};
use crate::support::{Reply, wait_until};

/// The options of an invalidation, and the ms for which they allow a stale value.
const OPTIONS: [(&str, u64); 5] = [
    ("", 0),
    ("AGAIN 30ms", 0),
    ("STALE 20ms", 20),
    ("STALE 200ms", 200),
    ("STALE 80ms AGAIN 30ms", 80),
];

impl Actor<'_> {
    pub fn write(&mut self, id: u32) {
        let present = self.rng.random_ratio(4, 5);
        let row = self.world.commit(&self.database, id, present);
        self.stall(if self.world.workload == WriteThrough { 60 } else { 3 });
        wait_until("an invalidation is acknowledged", || {
            let done = self.announce(row).map(|window| Invalidation {
                version: row.version,
                window: Duration::from_millis(window),
                acknowledged: Instant::now(),
            });
            let acknowledged = done.is_some();
            self.world.history().row(id).invalidations.extend(done);
            acknowledged || self.world.over.load(Relaxed)
        });
        self.count("write");
    }

    /// Returns the stale window that it allowed, or `None` if a fault got in the way.
    fn announce(&mut self, row: Row) -> Option<u64> {
        let (key, versioned) = (format!("row:{}", row.id), self.world.has_versions());
        let version = if versioned { format!("VERSION {}", row.version) } else { String::new() };
        let (options, window) = self.pick(&OPTIONS);
        let line = match self.world.workload {
            CacheAside | HotRow if self.rng.random_ratio(2, 7) => {
                let command = self.pick(&["DEL", "UNLINK"]);
                return self.call(&format!("{command} {key}")).map(|_| 0);
            }
            WriteThrough => {
                if self.call(&format!("{} {version}", write_through(&key, row)))? == Reply::Nil {
                    self.count("write overtaken");
                }
                return Some(0);
            }
            // The promise ends with the hold, and a slow machine can outlast any short one.
            LaggingReplica if versioned => {
                format!("CACHE.INVALIDATE {key} {options} {version} HOLD 1h")
            }
            Pages if self.world.defended => format!("CACHE.INVALIDATETAG {key} {options}"),
            Pages => return self.delete_pages_in_set(&key).map(|()| 0),
            _ => format!("CACHE.INVALIDATE {key} {options}"),
        };
        self.call(&line).map(|_| window)
    }

    /// Tags as they are usually kept. The script is atomic, so it loses only the race with a load.
    fn delete_pages_in_set(&mut self, set: &str) -> Option<()> {
        let script = "redis.call('DEL',KEYS[1],unpack(redis.call('SMEMBERS',KEYS[1])))";
        self.call(&format!("EVAL {script} 1 {set}")).map(drop)
    }
}
