//! A deterministic simulation of the real engine, on a virtual clock.
//!
//! ```text
//! actors/      readers, writers and faults, which send commands to
//! servers/     a primary and a replica, each of which is
//! redis/       the traits of `host` in memory, with the engine loaded
//! checks/      the guarantees, which go by what the clients have seen
//! controls.*   faults to put into the product's source, each of which a check must catch
//! ```
//!
//! A run is a chain of short episodes. Each draws all that happens in it from its own seed, so a
//! failure replays at once, however long it took to find.

mod actors;
mod checks;
mod controls;
mod database;
mod episode;
mod event;
mod keys;
mod redis;
mod scenario;
mod servers;
mod tally;

use std::env;

use episode::Episode;
use tally::Tally;
use xxhash_rust::xxh3::xxh3_64;

fn knob(name: &str, default: u64) -> u64 {
    let Ok(text) = env::var(name) else { return default };
    let number = text.trim().replace(['_', ','], "").parse();
    number.unwrap_or_else(|_| panic!("{name} is {text:?}, but has to be a whole number"))
}

fn seeds(first: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(first), |seed| Some(xxh3_64(&seed.to_le_bytes())))
}

fn simulate(seed: u64, operations: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds(seed) {
        let mut episode = Episode::new(seed, false);
        if let Err(violation) = episode.run() {
            panic!("{}", episode::report(seed, &violation));
        }
        tally.add(&episode);
        if tally.operations >= operations {
            break;
        }
    }
    tally
}

#[test]
fn the_guarantees_hold() {
    let seed = knob("CACHEGUARD_SEED", 1);
    println!("seed {seed}");
    println!("{}", simulate(seed, knob("CACHEGUARD_OPERATIONS", 1_000_000)));
}

#[test]
fn a_short_run_meets_every_outcome_and_fault() {
    assert_eq!(simulate(2, 300_000).missing(), [""; 0]);
}

#[test]
fn a_seed_replays_event_for_event() {
    let trace = |seed| {
        let mut episode = Episode::new(seed, true);
        episode.run().unwrap();
        episode.servers.trace
    };
    assert!(trace(3) == trace(3) && trace(3) != trace(4));
}
