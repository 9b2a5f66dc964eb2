//! What it costs to admit a caller from a gate's queue, with few and with many parked behind it.
//!
//! This is timed only. Each parked key is visited once a second, which callgrind cannot keep up with.

use std::collections::VecDeque;

use crate::report::{self, Report, Target};
use crate::rig::{Meter, Rig, alternate};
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
    let costs = alternate(rounds, |side| {
        let (callers, rig) = &mut sides[side];
        rig.cost(count, |_| (0..count).for_each(|_| callers.advance()))
    });
    report::comparison("With 10,000 parked", "100 parked", costs, Target::AtMost(1.05));
}
