//! The longest that a queue command holds the server up, with arguments at their limits.

use cacheguard::queue::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

use crate::commands::DEPTH;
use crate::report::{self, Report, figure};
use crate::rig::{Rig, lines};
use crate::support::{Reply, Server};

const CONFIG: &str = "slowlog-log-slower-than 1000\nslowlog-max-len 1000000\nappendonly yes\n\
                      appendfsync no\nauto-aof-rewrite-percentage 0";

pub fn run(_: &mut Report) {
    report::heading(
        "Longest stall of a queue command, ms",
        &["Backlog", "WBSET", "WBCLAIM", "WBACK"],
    );
    for (what, count, key_bytes, value_bytes) in [
        ("A million counters", 1_000_000, 16, 1),
        ("100,000 keys of 200 B, with values of 1.6 kB", 100_000, 200, 1600),
        ("1,000 values of 100 kB", 1000, 16, 100_000),
        ("10 values of 16 MiB", 10, 16, MAX_VALUE_BYTES),
        ("100 keys of 1 MiB", 100, MAX_KEY_BYTES, 1),
    ] {
        let mut rig = Rig::new(Server::with(CONFIG));
        // Alike up to their ends, and written in no order: the worst for a tree.
        let key = |n: usize| format!("{}{:07}", "k".repeat(key_bytes - 7), n * 7919 % count);
        let value = "v".repeat(value_bytes);
        let set = rig.slowest(|rig| {
            let writes = lines(count, |n| format!("CACHE.WBSET q {} {value}", key(n)));
            rig.drive(&writes, if count > 1000 { DEPTH } else { 1 }, "OK");
        });
        let mut claims = vec![];
        let claim = rig.slowest(|rig| {
            claims.extend((0..10).map(|_| rig.control.call("CACHE.WBCLAIM q 1000000000 1h")));
        });
        let ack = rig.slowest(|rig| {
            for claim in &claims {
                let pair = |write: &Reply| format!(" {} {}", write[0], write[2]);
                let pairs: String = claim.items().iter().map(pair).collect();
                let clean = claim.items().len().to_string();
                rig.control.expect(&format!("CACHE.WBACK q 1h{pairs}"), &clean);
            }
        });
        let [set, claim, ack] = [set, claim, ack].map(|ms| ms.map_or("under 1".into(), figure));
        report::row(&[what, &set, &claim, &ack]);
    }
}
