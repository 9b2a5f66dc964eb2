//! What `CACHE.STATS`, `LOADS`, `TOP` and `DOCTOR` take, with a million loads in flight.

use crate::commands::DEPTH;
use crate::report::{self, Report, figure};
use crate::rig::{Rig, lines, percentile};
use crate::support::Server;

pub fn run(_: &mut Report) {
    let config = "slowlog-log-slower-than 1\ncache.gates \"* concurrency=1000000 timeout=1h\"";
    let mut rig = Rig::new(Server::with(config));
    let empty = rig.control.stat("used_memory");
    let lock = |n: usize| format!("CACHE.GETLOCK family{}:{n:0>300} 1h", n % 1000);
    for first in (0..1_000_000).step_by(100_000) {
        rig.drive(&lines(100_000, |n| lock(first + n)), DEPTH, "[miss*");
    }
    report::heading("With a million loads in flight, in 1,000 families", &["Command", "ms"]);
    for command in ["CACHE.STATS", "CACHE.LOADS", "CACHE.LOADS 1000", "CACHE.TOP", "CACHE.DOCTOR"] {
        let time = |_| rig.slowest(|rig| _ = rig.control.call(command)).unwrap_or(0.0);
        report::row(&[command, &figure(percentile((0..21).map(time).collect(), 50))]);
    }
    rig.control.configure("cache.gates", "");
    rig.control.all(["FLUSHALL SYNC", "SLOWLOG RESET"]);
    rig.server.client().call("CLIENT KILL TYPE normal");
    let kept = rig.server.memory() - empty;
    println!("\nWhat is recorded of them takes at most {} MB.", figure(kept as f64 / 1e6));
}
