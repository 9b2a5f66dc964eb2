//! The guarantee for an application that reads in transactions and whose writers die, on servers
//! that crash, fail over and move slots.

mod application;

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::world::{Workload, World};
use super::{Ending, READERS, SYNCED_AOF, WRITERS};
use crate::support::cluster::Cluster;
use crate::support::scenes::cut_off;
use crate::support::{PATIENCE, Server, seeded};
use application::{Application, Defences, Promise, Thread};

const ALL: Defences = Defences { lag: true, open: true, marks: true };

/// Runs the application and strikes, until every outcome has been seen or the guarantee is broken.
/// Returns a violation, if there is one.
fn run(
    first: &Server,
    defences: Defences,
    promise: Promise,
    wanted: &[&str],
) -> impl FnOnce(&mut dyn FnMut(&Application)) -> Option<String> + use<> {
    let (url, wanted) = (first.url(), Vec::from_iter(wanted.iter().map(|it| it.to_string())));
    move |strike| {
        let dir = tempfile::tempdir().unwrap();
        let world = World::new(dir.path().into(), Workload::CacheAside, true);
        let application = Application::new(&world, url, defences, promise);
        let (mut rng, start) = (seeded::rng(), Instant::now());
        thread::scope(|scope| {
            let _ending = Ending(&world.over);
            let mut spawn = |step: fn(&mut Thread)| {
                let mut thread = Thread::new(&application, StdRng::from_rng(&mut rng));
                let over = &world.over;
                scope.spawn(move || {
                    while !over.load(Relaxed) {
                        step(&mut thread);
                    }
                })
            };
            let mut threads = Vec::from_iter((0..READERS).map(|_| spawn(|it| it.read())));
            threads.extend((0..WRITERS).map(|_| spawn(|it| it.write())));
            while !threads.iter().any(|thread| thread.is_finished()) {
                thread::sleep(Duration::from_millis(rng.random_range(100..400)));
                strike(&application);
                let mut history = world.history();
                history.count("fault");
                let mut wanted = wanted.iter().map(String::as_str).chain(["fault", "hit"]);
                let has_tried_all = wanted.all(|what| history.tally.get(what) >= Some(&3))
                    && start.elapsed() >= seeded::duration();
                if has_tried_all || !history.violations().is_empty() {
                    break;
                }
                let tally = history.tally.clone();
                drop(history);
                assert!(start.elapsed() < seeded::duration() + PATIENCE, "gave up after {tally:?}");
            }
        });
        let history = world.history();
        println!("{:?}", history.tally);
        history.violations().pop()
    }
}

const OUTCOMES: &[&str] = &["handed over", "fill accepted", "fill refused", "writer died"];
/// A negative control goes on until it is caught.
const NEVER: &[&str] = &["never"];

fn crashes(config: &str, defences: Defences, wanted: &[&str]) -> Option<String> {
    let mut server = Server::with(config);
    run(&server, defences, Promise::FromCommit, wanted)(&mut |application| {
        server.client().eventually("SAVE", "OK");
        thread::sleep(Duration::from_millis(150));
        application.fail(|| {
            server.kill();
            server.launch();
            server.url()
        });
    })
}

fn failovers(defences: Defences, wanted: &[&str]) -> Option<String> {
    let mut primary = Server::start();
    let mut replica = primary.replica();
    run(&primary, defences, Promise::FromConfirmation, wanted)(&mut |application| {
        // A replica acknowledges once a second, and only then can a mark be safe.
        thread::sleep(Duration::from_millis(1200));
        cut_off(&primary, &replica);
        thread::sleep(Duration::from_millis(100));
        application.fail(|| {
            replica.client().all(["REPLICAOF NO ONE"]);
            replica.url()
        });
        std::mem::swap(&mut primary, &mut replica);
        replica.client().configure("masterauth", "");
        replica.client().expect(&format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
        primary.sync(&replica);
    })
}

fn calm(defences: Defences, wanted: &[&str]) -> Option<String> {
    let server = Server::start();
    run(&server, defences, Promise::FromCommit, wanted)(&mut |_| {})
}

#[test]
fn holds_from_the_commit_through_crashes_back_to_a_snapshot() {
    assert_eq!(crashes("", ALL, OUTCOMES), None);
}

#[test]
fn holds_from_the_commit_through_crashes_with_an_aof() {
    assert_eq!(crashes(SYNCED_AOF, ALL, OUTCOMES), None);
}

#[test]
fn holds_once_confirmed_when_a_primary_is_cut_off() {
    assert_eq!(failovers(ALL, &[OUTCOMES, &["mark lost", "mark safe"]].concat()), None);
}

#[test]
fn holds_while_the_slot_moves_to_and_fro() {
    let cluster = Cluster::start(2, "");
    let ours = cluster.slot(application::SLOT);
    let mut from = ours as usize * 2 / 16384;
    let wanted = [OUTCOMES, &["redirected"]].concat();
    let violation =
        run(cluster.primary(from), ALL, Promise::FromConfirmation, &wanted)(&mut |_| {
            let to = 1 - from;
            cluster.begin_migration(ours, from, to);
            thread::sleep(Duration::from_millis(100));
            cluster.migrate_keys(ours, from, to);
            cluster.finish_migration(ours, from, to);
            from = to;
            thread::sleep(Duration::from_millis(1200));
        });
    assert_eq!(violation, None);
}

#[test]
fn the_checker_catches_a_view_without_lag() {
    assert!(calm(Defences { lag: false, ..ALL }, NEVER).is_some());
}

#[test]
fn the_checker_catches_a_commit_without_an_open_change() {
    assert!(calm(Defences { open: false, ..ALL }, NEVER).is_some());
}

#[test]
fn the_checker_catches_a_trusted_snapshot() {
    assert!(crashes("cache.trust-snapshots yes", ALL, NEVER).is_some());
}

#[test]
fn the_checker_catches_a_failover_without_marks() {
    assert!(failovers(Defences { marks: false, ..ALL }, NEVER).is_some());
}
