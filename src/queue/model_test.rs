//! A seeded model of the whole write-behind path: writers, a cache, unreliable workers, a database.
//! `tests/write_behind/model.rs` plays the same game against a real server.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::time::Millis;

const KEYS: usize = 4;

/// `None` is a row that does not exist.
type Row = Option<i64>;
/// A key, its value and its sequence, and whether it is in the database yet.
type Work = (usize, Row, Sequence, bool);

#[derive(Default)]
struct World {
    now: Millis,
    queue: Queue,
    cache: [Option<Row>; KEYS],
    /// A row and the sequence that wrote it, which outlives a delete.
    database: [(Row, Sequence); KEYS],
    truth: [Row; KEYS],
    workers: [Vec<Work>; 2],
    live_claims: [Millis; KEYS],
    reallocation: Option<Reallocation>,
}

fn row(value: Option<&[u8]>) -> Row {
    value.map(|bytes| i64::from_le_bytes(bytes.try_into().unwrap()))
}

impl World {
    fn write(&mut self, key: usize, value: Row) {
        // The clock stands still or even steps back, and the sequence still ascends.
        let sequence = self.queue.next_sequence(self.now % 7 * 1000);
        let bytes = value.map(|value| value.to_le_bytes().to_vec());
        assert!(self.queue.write(&[key as u8], bytes.as_deref(), sequence));
        self.cache[key] = Some(value);
    }

    fn increment(&mut self, key: usize) {
        let pending = self.queue.get(&[key as u8]).map(|item| row(item.value.as_deref()));
        let base = pending.or(self.cache[key]).unwrap_or(self.database[key].0);
        self.truth[key] = Some(self.truth[key].unwrap_or(0) + 1);
        self.write(key, Some(base.unwrap_or(0) + 1));
    }

    fn claim(&mut self, worker: usize, count: usize) {
        self.queue.claim_batch(count, self.now, self.now + 10, |name, item| {
            let key = usize::from(name[0]);
            assert!(self.live_claims[key] <= self.now, "a key is in one live claim at a time");
            self.live_claims[key] = self.now + 10;
            self.workers[worker].push((key, row(item.value.as_deref()), item.sequence, false));
        });
    }

    /// Takes one piece of a worker's work one step on: into the database, or acknowledged.
    fn advance(&mut self, worker: usize, index: usize) {
        let (key, value, sequence, written) = self.workers[worker].swap_remove(index);
        if !written {
            if sequence > self.database[key].1 {
                self.database[key] = (value, sequence);
            }
            return self.workers[worker].push((key, value, sequence, true));
        }
        let cleans = self.queue.get(&[key as u8]).is_some_and(|item| item.is_cleaned_by(sequence));
        let ack = self.queue.ack(&[key as u8], sequence);
        assert_eq!(cleans, matches!(ack, Ack::Clean(_)));
        match ack {
            Ack::Ignored => return,
            Ack::StillDirty => {}
            Ack::Clean(acknowledged) => {
                assert_eq!(self.database[key].0, self.truth[key], "a clean key is in the database");
                self.cache[key].take_if(|cached| *cached != row(acknowledged.as_deref()));
            }
        }
        self.live_claims[key] = 0;
    }

    fn defragment(&mut self) {
        let position = self.reallocation.take().unwrap_or_default();
        self.reallocation = position.step(&mut self.queue, |_| ());
    }

    fn restart(&mut self) {
        let mut loaded = Queue::after(self.queue.last_sequence()).unwrap();
        self.queue.iter().for_each(|(key, item)| {
            loaded.restore(key, &item.encode(), item.value.as_deref()).unwrap()
        });
        assert_eq!((&loaded, &loaded.clone()), (&self.queue, &self.queue));
        self.queue = loaded;
    }
}

#[test]
fn the_database_ends_at_the_last_write_whatever_the_workers_do() {
    for seed in 0..500 {
        let (mut rng, mut world) = (StdRng::seed_from_u64(seed), World::default());
        for _ in 0..600 {
            let (key, worker) = (rng.random_range(0..KEYS), rng.random_range(0..2));
            let held = world.workers[worker].len();
            match rng.random_range(0..23) {
                0..=2 => world.increment(key),
                3 => {
                    world.truth[key] = Some(rng.random_range(0..1000));
                    world.write(key, world.truth[key]);
                }
                4..=6 => world.claim(worker, rng.random_range(1..4)),
                7..=13 if held > 0 => world.advance(worker, rng.random_range(0..held)),
                14 => world.workers[worker].clear(),
                15 => world.cache[key] = None,
                16 => _ = world.cache[key].get_or_insert(world.database[key].0),
                17 => world.restart(),
                18 => {
                    world.truth[key] = None;
                    world.write(key, None);
                }
                19..=20 => world.defragment(),
                _ => world.now += rng.random_range(0..12),
            }
            assert!(world.queue.len() <= KEYS);
        }
        world.now += 10;
        world.claim(0, KEYS);
        for worker in 0..2 {
            while !world.workers[worker].is_empty() {
                world.advance(worker, 0);
            }
        }
        assert_eq!(world.database.map(|row| row.0), world.truth, "seed {seed}");
        assert_eq!(
            Some(world.queue.clone()),
            Queue::after(world.queue.last_sequence()),
            "seed {seed}"
        );
    }
}

#[test]
fn keys_come_oldest_first_and_a_rewritten_key_goes_to_the_back_once_flushed() {
    let mut queue = Queue::default();
    let order =
        |queue: &Queue, now| queue.claimable(now).map(|name| name[0] as char).collect::<String>();
    for (sequence, key) in (1..).zip([b"c", b"a", b"c", b"b"]) {
        queue.write(key, Some(b""), sequence);
    }
    assert_eq!(order(&queue, 0), "cab");
    queue.claim(b"c", 10);
    queue.write(b"c", Some(b""), 5);
    assert_eq!(
        (order(&queue, 9), order(&queue, 10), queue.oldest()),
        ("ab".into(), "cab".into(), Some(1))
    );
    assert_eq!((queue.ack(b"c", 5), queue.ack(b"c", 3)), (Ack::Ignored, Ack::StillDirty));
    assert_eq!((order(&queue, 0), queue.oldest()), ("abc".into(), Some(2)));
}

#[test]
fn a_claim_stops_at_each_limit_and_gives_at_least_one_key() {
    // How many keys of what length, with what values, and how many of them one claim gives.
    for (count, key_bytes, value_bytes, claimed) in [
        (MAX_CLAIM_KEYS + 1, 8, 0, MAX_CLAIM_KEYS),
        (5, MAX_KEY_BYTES / 4, 0, 4),
        (5, 8, MAX_CLAIM_BYTES / 4, 4),
        (2, MAX_KEY_BYTES + 1, MAX_CLAIM_BYTES + 1, 1),
    ] {
        let mut queue = Queue::default();
        for sequence in 1..=count as i64 {
            let mut key = sequence.to_le_bytes().to_vec();
            key.resize(key_bytes, 0);
            queue.write(&key, Some(&vec![0; value_bytes]), sequence);
        }
        let mut claim = || queue.claim_batch(usize::MAX, 0, 10, |_, _| ()).len();
        assert_eq!([claim(), claim(), claim()], [claimed, 1, 0]);
    }
}
