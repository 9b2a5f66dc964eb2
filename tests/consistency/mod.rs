//! The guarantee under faults: a value read from the database before an invalidation is never
//! served as fresh after it. `make soak` runs the `holds_` tests for ten minutes.
//!
//! A restart keeps the guarantee if it loses no acknowledged invalidation, or loses everything.

mod actors;
mod faults;
mod history;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{PATIENCE, Server, seeded, wait_until};
use Fault::*;
use actors::{Actor, World};
use faults::Fault;
use history::History;

const READERS: usize = 8;
const WRITERS: usize = 2;

/// A run goes on until each of these has happened a few times, however slow the machine.
const OUTCOMES: &[&str] = &[
    "hit",
    "early hit",
    "stale",
    "absent",
    "miss",
    "busy",
    "shed",
    "fill accepted",
    "fill outdated",
    "fill refused",
    "loader died",
    "loader gave up",
];

fn start(persistence: &str) -> Server {
    Server::with(&format!(
        "unixsocket redis.sock\nmaxmemory-policy allkeys-random\n\
         latency-tracking no\nslowlog-max-len 0\ncache.late-fill-ms 300\n\
         cache.gates \"row:0* concurrency=2 trip=50% min-loads=4 window=1s cooldown=50ms\"\n\
         {persistence}"
    ))
}

/// Stops the actors, also when the test fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs the actors, and strikes with each fault in turn, until the history is `enough`.
fn run(server: &mut Server, world: &World, faults: &[Fault], enough: impl Fn(&History) -> bool) {
    let mut rng = seeded::rng();
    let deadline = Instant::now() + seeded::duration() + PATIENCE;
    thread::scope(|scope| {
        let _ending = Ending(&world.over);
        let mut spawn = |step, pause| {
            let actor = Actor::new(world, StdRng::from_rng(&mut rng));
            scope.spawn(move || actor.run(step, pause))
        };
        let mut actors: Vec<_> =
            (0..READERS).map(|_| spawn(Actor::read as fn(&mut _, _), 8)).collect();
        actors.extend((0..WRITERS).map(|_| spawn(Actor::write, 50)));
        for fault in faults.iter().cycle() {
            thread::sleep(Duration::from_millis(rng.random_range(20..200)));
            if fault.strike(server, &mut rng) {
                world.history().count(fault.name());
            }
            if enough(&world.history()) || actors.iter().any(|actor| actor.is_finished()) {
                break;
            }
            let tally = world.history().tally.clone();
            assert!(Instant::now() < deadline, "gave up after {tally:?}");
        }
    });
    println!("{:?}", world.history().tally);
}

fn assert_holds(server: &mut Server, faults: &[Fault]) {
    let (world, start) = (World::new(server.dir().into(), true), Instant::now());
    run(server, &world, faults, |history| {
        let mut wanted = OUTCOMES.iter().copied().chain(faults.iter().map(|fault| fault.name()));
        wanted.all(|what| history.tally.get(what) >= Some(&3))
            && start.elapsed() >= seeded::duration()
    });
    let violations = world.history().violations();
    assert!(violations.is_empty(), "{} violations, such as {}", violations.len(), violations[0]);
}

fn assert_caught(server: &mut Server, fills_have_tokens: bool, faults: &[Fault]) {
    let world = World::new(server.dir().into(), fills_have_tokens);
    run(server, &world, faults, |history| !history.violations().is_empty());
    println!("{}", world.history().violations().first().expect("a violation"));
}

#[test]
fn holds_through_eviction_pauses_and_killed_clients_and_all_memory_comes_back() {
    /// The server's own tables do not all shrink to nothing.
    const SLACK: i64 = 16 << 10;
    let mut server = start("");
    let before = server.memory_at_rest();
    assert_holds(&mut server, &[Eviction, WritePause, KilledClients]);

    let mut client = server.client();
    client.eventually("DBSIZE", "0");
    client.wait_for_stat("cache_waiters", 0);
    client.wait_for_stat("cache_repeats_pending", 0);
    for counter in ["cache_waits", "cache_fills_late", "cache_repeats_fired"] {
        assert!(client.stat(counter) > 0, "{counter}");
    }
    wait_until("the gate is idle", || client.call("CACHE.GATES")[0].field("in-flight").int() == 0);
    drop(client);
    wait_until("memory is back", || server.memory() <= before + SLACK);
    println!("memory: {before} bytes before, {} after", server.memory());
}

#[test]
fn holds_through_crashes_with_an_aof_that_is_always_synced() {
    let mut server = start("appendonly yes\nappendfsync always");
    assert_holds(&mut server, &[Eviction, Crash, WritePause, AofRewrite, Crash]);
}

#[test]
fn holds_through_crashes_with_no_persistence() {
    assert_holds(&mut start(""), &[Eviction, WritePause, Crash]);
}

#[test]
fn holds_through_clean_restarts_from_an_rdb() {
    assert_holds(&mut start(""), &[Eviction, WritePause, Restart]);
}

#[test]
fn the_checker_catches_fills_without_their_token() {
    assert_caught(&mut start(""), false, &[WritePause]);
}

#[test]
fn the_checker_catches_a_crash_back_to_an_older_snapshot() {
    assert_caught(&mut start(""), true, &[Snapshot, Crash]);
}
