//! The longest that the server is kept from its other clients by one command or one turn of the timer.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::commands::DEPTH;
use crate::report::{self, Report, figure};
use crate::rig::{Rig, lines};
use crate::support::Server;

const MILLION: usize = 1_000_000;

pub fn run(_: &mut Report) {
    let config = "slowlog-log-slower-than 20\nslowlog-max-len 1000000\nmaxclients 11000\nlazyfree-lazy-user-del no";
    let mut rig = Rig::new(Server::with(config));
    report::heading("Longest stall, ms", &["During", "Stall"]);
    timers(&mut rig);
    commands(&mut rig);
}

fn slowest(rig: &mut Rig, what: &str, work: impl FnOnce(&mut Rig)) {
    report::row(&[what, &rig.slowest(work).map_or("under 0.02".into(), figure)]);
}

fn bystander(rig: &mut Rig, what: &str, question: &str, done: &str) {
    report::row(&[what, &figure(rig.bystander("PING", question, done).0)]);
}

fn timers(rig: &mut Rig) {
    rig.control.call("DEBUG POPULATE 1000000 k");
    slowest(rig, "INVALIDATE AGAIN, up to a million pending", |rig| {
        rig.drive(
            &lines(MILLION, |n| format!("CACHE.INVALIDATE k:{n} STALE 1h AGAIN 10s")),
            DEPTH,
            "1",
        );
    });
    // The pause lets all of them fall due together.
    rig.control.call("CLIENT PAUSE 10000 WRITE");
    bystander(rig, "A million repeats, due at once", "INFO cache", "*cache_repeats_pending:0\r*");
    rig.control.call("FLUSHALL SYNC");

    rig.control.call("CONFIG SET cache.late-fill-ms 3600000");
    rig.control.configure("cache.gates", "* concurrency=1000000");
    // Each wave of locks is given the time that is left, so that all of them run out together.
    let end = Instant::now() + Duration::from_secs(20);
    slowest(rig, "GETLOCK, up to a million locks behind a gate", |rig| {
        for first in (0..MILLION).step_by(1000) {
            let left = end.checked_duration_since(Instant::now()).expect("time to take the locks");
            let lock = |n| format!("CACHE.GETLOCK k:{} {}ms", first + n, left.as_millis() + 1);
            rig.drive(&lines(1000, lock), DEPTH, "[miss*");
        }
    });
    sleep(end.saturating_duration_since(Instant::now() + Duration::from_millis(100)));
    bystander(rig, "Those million locks, run out at once", "CACHE.GATES", "* in-flight 0 *");
    rig.control.configure("cache.gates", "");
    rig.control.call("FLUSHALL SYNC");

    rig.control.lock("CACHE.GETLOCK hot 1h");
    let mut waiters: Vec<_> = (0..10_000).map(|_| rig.server.client()).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send("CACHE.GETLOCK hot WAIT 1h"));
    rig.control.wait_for_stat("cache_waiters", 10_000);
    rig.server.client().send(&format!("SET hot {}", "v".repeat(100)));
    bystander(rig, "A fill for 10,000 waiters", "INFO clients", "*blocked_clients:0\r*");
    waiters.iter_mut().for_each(|waiter| _ = waiter.expect_reply("[hit v* nil]"));
}

fn commands(rig: &mut Rig) {
    let run = |line: &'static str| move |rig: &mut Rig| _ = rig.control.all([line]);
    rig.control.call(&format!("SET big {} EX 60", "v".repeat(MILLION)));
    slowest(rig, "An early lock on a 1 MB string", run("CACHE.GETLOCK big EARLY 1h"));

    slowest(rig, "WBSET, up to a million dirty keys", |rig| {
        rig.drive(&lines(MILLION, |n| format!("CACHE.WBSET q post:{n} 1")), DEPTH, "OK");
    });
    slowest(rig, "WBCLAIM of 1,000 of them", run("CACHE.WBCLAIM q 1000"));
    slowest(rig, "COPY of that queue", run("COPY q copy"));
    slowest(rig, "UNLINK of it", run("UNLINK q"));
    slowest(rig, "DEL of it, without lazyfree", run("DEL copy"));
    rig.control.call("FLUSHALL SYNC");

    slowest(rig, "BFRESERVE of 1 GB", run("CACHE.BFRESERVE f 0.01 800000000 NONSCALING"));
    slowest(rig, "BFMADD of 100, touching its pages for the first time", |rig| {
        let hundred = |first| (first..first + 100).map(|n| format!(" {n}")).collect::<String>();
        rig.drive(&lines(20_000, |n| format!("CACHE.BFMADD f{}", hundred(n * 100))), 1, "[*]");
    });
    slowest(rig, "BFSCANDUMP of it", |rig| {
        let mut cursor = rig.control.call("CACHE.BFSCANDUMP f 0")[0].int();
        while cursor != 0 {
            cursor = rig.control.call(&format!("CACHE.BFSCANDUMP f {cursor}"))[0].int();
        }
    });
    slowest(rig, "COPY of it", run("COPY f copy"));
    let token = rig.control.call("CACHE.BFREBUILD copy BEGIN 0.01 100");
    slowest(rig, "A rebuild's COMMIT, which drops it", |rig| {
        rig.control.expect(&format!("CACHE.BFREBUILD copy COMMIT {token}"), "OK");
    });
    slowest(rig, "DEL of it", run("DEL f"));
}
