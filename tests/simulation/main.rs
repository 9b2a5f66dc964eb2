//! A deterministic simulation of the product's pure rules, on a virtual clock.
//!
//! ```text
//! actors/   readers, writers and faults, which send commands to
//! node/     a server that is made of the rules in src/, and logs events for
//! checks/   the guarantees
//! ```
//!
//! A run is a chain of short episodes. Each draws all that happens in it from its own seed, so a
//! failure replays at once, however long it took to find.

mod actors;
mod checks;
mod database;
mod episode;
mod event;
mod keys;
mod node;
mod scenario;
mod tally;

use std::env;

use checks::Guarantee;
use episode::Episode;
use scenario::Defect;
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
        let mut episode = Episode::new(seed, None);
        if let Err(violation) = episode.run() {
            panic!("{}", episode.report(&violation));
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
    assert_eq!(simulate(2, 200_000).missing(), [""; 0]);
}

#[test]
fn a_seed_replays_event_for_event() {
    let trace = |seed| {
        let mut episode = Episode::new(seed, None);
        episode.run().unwrap();
        episode.trace(None)
    };
    assert!(trace(3) == trace(3) && trace(3) != trace(4));
}

#[test]
fn each_negative_control_is_caught_by_its_own_check() {
    for (defect, guarantee) in [
        (Defect::FillsWithoutToken, Guarantee::NoOldRow),
        (Defect::NoFence, Guarantee::NoOldRow),
        (Defect::ReplicaMissesTags, Guarantee::NoOldRow),
        (Defect::FillsWithoutVersion, Guarantee::NoRowBelowVersion),
        (Defect::WritesThroughWithoutVersion, Guarantee::WritesInOrder),
        (Defect::FenceRefusesAll, Guarantee::GoodFillsAreStored),
        (Defect::LocksAreNotStored, Guarantee::OneHolder),
        (Defect::HandsOverToAll, Guarantee::HandOverToEarlierWaiters),
        (Defect::NoHandOver, Guarantee::AnsweredWithinTwoLoads),
        (Defect::LateTimeouts, Guarantee::OneReplyByTimeout),
        (Defect::ChangesWakeNobody, Guarantee::NoNeedlessWait),
        (Defect::DelEndsLoad, Guarantee::GateConcurrency),
        (Defect::OneBatchForAll, Guarantee::GateRate),
        (Defect::NewcomersJumpQueue, Guarantee::OldestFirst),
        (Defect::FillsKeepTheirSlot, Guarantee::NoLeakedSlot),
        (Defect::HistoryIsNotTrimmed, Guarantee::BoundedState),
    ] {
        // A defect may break other guarantees too, and in some episodes does so first.
        let mut broken = seeds(1).take(100).filter_map(|seed| {
            Episode::new(seed, Some(defect)).run().err().map(|violation| violation.guarantee)
        });
        assert!(broken.any(|it| it == guarantee), "{defect:?} does not break {guarantee:?}");
    }
}
