//! What it costs to admit a caller from a gate's queue, with few and with many parked behind it.
//!
//! This is timed only. Each parked key is visited once a second, which callgrind cannot keep up with.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::Instant;

use crate::report::{self, Report, Target};
use crate::rig::{Meter, Rig, alternate, percentile};
use crate::support::{Client, Server};

const CONFIG: &str = "maxclients 11000\ncache.gates \"k:* concurrency=1 queue=20000\"";

/// Callers in the order of their admission, each on a key of its own. The first is loading.
struct Callers {
    line: VecDeque<(Client, usize)>,
    token: String,
    next_key: usize,
}

impl Callers {
    fn park(rig: &mut Rig, parked: usize) -> Self {
        let mut loader = rig.server.client();
        let token = loader.lock("CACHE.GETLOCK k:0 1h");
        let mut callers = Self { line: [(loader, 0)].into(), token, next_key: 1 };
        // The server's own housekeeping visits every connection, whether it is parked or not.
        rig.control.expect("DEBUG PAUSE-CRON 1", "OK");
        (0..parked).for_each(|_| callers.join(rig.server.client(), "PING".into(), "PONG"));
        rig.control.wait_for_stat("cache_waiters", parked as i64);
        callers
    }

    /// Sends `first` and a read together, so that the reply to `first` shows that the read is parked.
    fn join(&mut self, mut client: Client, first: String, expected: &str) {
        let read = format!("CACHE.GETLOCK k:{} 1h WAIT 1h", self.next_key);
        client.write(&Client::pack_all(&[first, read]));
        client.expect_reply(expected);
        self.line.push_back((client, self.next_key));
        self.next_key += 1;
    }

    /// The loader fills and goes to the back of the queue, and the oldest caller is admitted.
    fn advance(&mut self) {
        let (loader, key) = self.line.pop_front().unwrap();
        self.join(loader, format!("CACHE.SETJITTER k:{key} v 1h TOKEN {}", self.token), "3*");
        self.token = self.line[0].0.expect_reply("[miss nil <token>]")[2].text();
    }
}

pub fn run(_: &mut Report) {
    let meter = Meter::Cpu;
    let mut sides = [10_000, 100].map(|parked| {
        let mut rig = meter.rig(Server::prepare, CONFIG);
        (Callers::park(&mut rig, parked), rig)
    });
    meter.comparisons("A fill, the admission that follows, and a new caller", &mut sides[0].1);
    let (rounds, count) = (21, 2000);
    let mut samples = [const { Vec::new() }; 2];
    let costs = alternate(rounds, |side| {
        let (callers, rig) = &mut sides[side];
        let began = Instant::now();
        let busy = rig.cost(count, |_| (0..count).for_each(|_| callers.advance()));
        // What the visits cost in as much time, with nobody admitted.
        let took = began.elapsed();
        let idle = rig.cost(count, |_| sleep(took));
        samples[side].push((busy - idle, idle * count as f64 / took.as_secs_f64() / 1e7));
        busy
    });
    let median = |pick: fn(&(f64, f64)) -> f64| {
        samples.each_ref().map(|samples| percentile(samples.iter().map(pick).collect(), 50))
    };
    let target = Target::AtMost(1.05);
    report::comparison("With 10,000 parked", "100 parked", costs, target);
    report::comparison("The same, less the visits", "100 parked", median(|s| s.0), target);
    let [many, few] = median(|s| s.1).map(report::figure);
    println!("\nThe visits take {many}% of a core with 10,000 parked, and {few}% with 100.");
}
