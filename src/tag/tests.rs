use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::change::ChangeId;
use crate::mark::{Mark, Safety};
use crate::syntax::{Invalidation, Step};

const NOW: i64 = 1_000_000;
const A: [&[u8]; 1] = [b"a"];

fn invalidate(tags: &mut Tags, name: &[u8], stale: i64, now: i64) {
    tags.invalidate(name, TagInvalidation::new(stale, 0, now), u64::MAX);
}

#[test]
fn the_fence_orders_rounds_and_invalidations_within_a_millisecond() {
    let mut tags = Tags::new(1);
    let before = tags.open_round(NOW);
    invalidate(&mut tags, b"a", 50, NOW);
    let after = tags.open_round(NOW - 500);
    assert_eq!((tags.fence(before, A), tags.fence(after, A)), (Some(NOW + 50), None));
    assert_eq!(tags.fence(before, [&b"b"[..]]), None);

    let foreign = Tags::new(2).open_round(NOW);
    assert_eq!((tags.fence(foreign, A), tags.fence(foreign, [])), (Some(0), None));

    assert_eq!(tags.trim_history(10, u64::MAX, NOW + 9), NOW + 10);
    tags.trim_history(10, u64::MAX, NOW + 10);
    assert_eq!((tags.fence(before, [&b"b"[..]]), tags.fence(after, A)), (Some(0), None));
    assert_eq!(tags.history_memory(), 0);
}

#[test]
fn an_entry_is_never_kept_longer_than_the_strictest_window_since_it_was_stored() {
    for seed in 0..300 {
        let (mut tags, mut rng, mut now) = (Tags::new(seed), StdRng::seed_from_u64(seed), NOW);
        let mut entries = vec![];
        for step in 0..40 {
            entries.push((tags.attach(A), i64::MAX));
            now += rng.random_range(0..10);
            let stale = if rng.random_ratio(1, 20) { 0 } else { rng.random_range(200..205) };
            invalidate(&mut tags, b"a", stale, now);
            for (entry, strictest) in &mut entries {
                *strictest = (*strictest).min(if stale == 0 { 0 } else { now + stale });
                let until = entry.invalidation().unwrap().stale_until;
                assert!(until.max(now) <= (*strictest).max(now), "seed {seed}");
                assert!(step >= 8 || until == *strictest, "a few windows are exact: seed {seed}");
            }
        }
    }
}

#[test]
fn a_sweep_finds_every_key_once_and_a_tag_goes_with_its_last_entry() {
    let mut tags = Tags::new(1);
    let entry = tags.attach([&b"a"[..], b"a"]);
    let name = |n: i32| format!("{n:0width$}", width = n as usize % 700);
    (0..3000).for_each(|n| _ = entry.add_key(n % 200, name(n).as_bytes()));
    (0..1000).for_each(|n| entry.remove_key(n % 200, name(n).as_bytes()));
    invalidate(&mut tags, b"a", 0, NOW);

    let found: Vec<_> =
        std::iter::from_fn(|| tags.next_to_sweep()).flat_map(|(_, keys)| keys).collect();
    let expected: BTreeSet<_> =
        (1000..3000).map(|n| (n % 200, name(n).as_bytes().into())).collect();
    assert_eq!((found.len(), BTreeSet::from_iter(found)), (2000, expected));

    invalidate(&mut tags, b"a", 0, NOW);
    assert_eq!((tags.count(), tags.sweeps_pending()), (1, 1));
    drop(entry);
    assert_eq!((tags.count(), tags.sweeps_pending()), (0, 0));
}

/// Nodes of different releases share a cluster during an upgrade, so these bytes never change.
#[test]
fn messages_keep_their_bytes_and_are_not_read_when_cut_short() {
    let (mark, step) = (Mark { origin: 5, number: 6 }, Step::Open { id: ChangeId(8), time: 48 });
    let (again, step, with_mark) = (Some(32), Some(step), true);
    let options = Invalidation { stale: 16, again, step, with_mark, ..Invalidation::default() };
    let confirmation = Confirmation::ReplicaOf(9);
    for (message, words, tag) in [
        (
            Message::Invalidate { id: 7, tag: b"t", options, told: vec![9] },
            &[3, 7, 16, 32, 1, 8, 48, 1, 1, 9][..],
            "t",
        ),
        (Message::Confirm { id: 7, confirmation, mark: Some(mark) }, &[4, 7, 4, 9, 5, 6], ""),
        (Message::Ask(mark), &[5, 5, 6], ""),
        (Message::Answer(mark, Safety::Lost), &[6, 5, 6, 2], ""),
    ] {
        let bytes = [&crate::words::encode(words), tag.as_bytes()].concat();
        assert!((0..bytes.len()).all(|length| Message::decode(&bytes[..length]).is_none()));
        assert_eq!(message.encode(), bytes);
        assert_eq!(Message::decode(&bytes), Some(message));
    }
}
