//! The guarantee under faults: a value read from the database before an invalidation is never
//! served as fresh after it. `make soak` runs the `holds_` tests for ten minutes.

mod actors;
mod faults;
mod history;
mod readers;
mod transactions;
mod world;
mod writers;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{PATIENCE, Server, seeded, wait_until};
use Fault::*;
use actors::Actor;
use faults::Fault;
use history::History;
use world::Workload::{self, *};
use world::World;

const READERS: usize = 8;
const WRITERS: usize = 2;

const CONFIG: &str = "\
unixsocket redis.sock
maxmemory-policy allkeys-random
latency-tracking no
slowlog-max-len 0
cache.late-fill-ms 300
cache.gates \"row:0* concurrency=2 trip=50% min-loads=4 window=1s cooldown=50ms; * concurrency=3 queue=2\"";

const SYNCED_AOF: &str = "appendonly yes\nappendfsync always";

fn start(more: &str) -> Server {
    Server::with(&format!("{CONFIG}\n{more}"))
}

/// Stops the actors, also when the test fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs the actors, and strikes with each fault in turn, until the history is `enough`.
fn run(
    server: &mut Server,
    world: &World,
    faults: &[Fault],
    enough: impl Fn(&History, &Server) -> bool,
) {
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
            if enough(&world.history(), server) || actors.iter().any(|actor| actor.is_finished()) {
                break;
            }
            let tally = world.history().tally.clone();
            assert!(Instant::now() < deadline, "gave up after {tally:?}");
        }
    });
    println!("{:?}", world.history().tally);
}

fn assert_holds(server: &mut Server, workload: Workload, faults: &[Fault]) {
    assert_holds_until_counted(server, workload, faults, &[]);
}

/// Goes on until each of the server's `counters` has moved.
fn assert_holds_until_counted(
    server: &mut Server,
    workload: Workload,
    faults: &[Fault],
    counters: &[&str],
) {
    let (mut world, start) = (World::new(server.dir().into(), workload, true), Instant::now());
    world.peeks = !faults.contains(&Snapshot);
    run(server, &world, faults, |history, server| {
        let mut wanted =
            workload.outcomes().iter().copied().chain(faults.iter().map(|fault| fault.name()));
        wanted.all(|what| history.tally.get(what) >= Some(&3))
            && start.elapsed() >= seeded::duration()
            && counters.iter().all(|counter| server.client().stat(counter) > 0)
    });
    let violations = world.history().violations();
    assert!(violations.is_empty(), "{} violations, such as {}", violations.len(), violations[0]);
}

fn assert_caught(server: &mut Server, workload: Workload, defended: bool, faults: &[Fault]) {
    let world = World::new(server.dir().into(), workload, defended);
    run(server, &world, faults, |history, _| !history.violations().is_empty());
    println!("{}", world.history().violations().first().expect("a violation"));
}

/// Also checks that each of `counters` has moved, and that nothing is left once the keys expire.
fn assert_holds_and_memory_comes_back(workload: Workload, config: &str, counters: &[&str]) {
    /// The server's own tables do not all shrink to nothing.
    const SLACK: i64 = 16 << 10;
    let mut server = start(config);
    let before = server.memory_at_rest();
    let faults = [Eviction, WritePause, KilledClients];
    assert_holds_until_counted(&mut server, workload, &faults, counters);

    let mut client = server.client();
    client.eventually("DBSIZE", "0");
    client.wait_for_stat("cache_waiters", 0);
    client.wait_for_stat("cache_repeats_pending", 0);
    client.eventually("CACHE.GATES", "[[* in-flight 0 *] [* in-flight 0 *]]");
    drop(client);
    wait_until("memory is back", || server.memory() <= before + SLACK);
    println!("memory: {before} bytes before, {} after", server.memory());
}

#[test]
fn holds_through_eviction_pauses_and_killed_clients_and_all_memory_comes_back() {
    let counters = ["cache_waits", "cache_fills_late", "cache_repeats_fired"];
    assert_holds_and_memory_comes_back(CacheAside, "", &counters);
}

#[test]
fn holds_through_crashes_with_an_aof_that_is_always_synced() {
    let mut server = start(SYNCED_AOF);
    assert_holds(&mut server, CacheAside, &[Eviction, Crash, WritePause, AofRewrite, Crash]);
}

#[test]
fn holds_through_crashes_with_no_persistence() {
    assert_holds(&mut start(""), CacheAside, &[Eviction, WritePause, Crash]);
}

#[test]
fn holds_through_clean_restarts_from_an_rdb() {
    assert_holds(&mut start(""), CacheAside, &[Eviction, WritePause, Restart]);
}

#[test]
fn the_checker_catches_fills_without_their_token() {
    assert_caught(&mut start(""), CacheAside, false, &[WritePause]);
}

#[test]
fn holds_through_crashes_back_to_an_older_snapshot() {
    assert_holds(&mut start(""), CacheAside, &[Snapshot, Crash]);
}

#[test]
fn holds_for_a_hot_row_whose_fills_are_handed_over_or_passed() {
    assert_holds_and_memory_comes_back(HotRow, "", &["cache_handed_over"]);
}

// An eviction takes a key's floor with it, so versions promise nothing through one.
#[test]
fn holds_with_a_lagging_replica_through_crashes_and_restarts() {
    let faults = [WritePause, Crash, KilledClients, AofRewrite, Restart];
    assert_holds(&mut start(SYNCED_AOF), LaggingReplica, &faults);
}

#[test]
fn the_checker_catches_a_lagging_replica_without_versions() {
    assert_caught(&mut start(""), LaggingReplica, false, &[WritePause]);
}

#[test]
fn holds_for_write_through_writers_that_overtake_each_other() {
    assert_holds(&mut start(""), WriteThrough, &[WritePause, KilledClients, Restart]);
}

#[test]
fn the_checker_catches_write_through_without_versions() {
    assert_caught(&mut start(""), WriteThrough, false, &[WritePause]);
}

#[test]
fn holds_for_tagged_pages_and_all_memory_comes_back() {
    // So short a history also has slow loads outlive it.
    assert_holds_and_memory_comes_back(Pages, "cache.tag-history-ms 100", &["cache_tag_swept"]);
}

#[test]
fn holds_for_tagged_pages_through_crashes_with_an_aof() {
    assert_holds(&mut start(SYNCED_AOF), Pages, &[Eviction, Crash, AofRewrite, Crash]);
}

#[test]
fn holds_for_tagged_pages_through_restarts_from_an_rdb() {
    assert_holds(&mut start(""), Pages, &[WritePause, Restart]);
}

#[test]
fn the_checker_catches_pages_whose_tags_are_kept_in_sets() {
    assert_caught(&mut start(""), Pages, false, &[WritePause]);
}
