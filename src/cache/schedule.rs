//! Pending repeats of invalidations, for `AGAIN`.
//!
//! A key has at most two: the earliest, so that an old row is not left long, and the latest, so
//! that it is not left for good. Memory is therefore bounded by keys, however often they are
//! written. A key's record, version 1, is two words for each repeat: `due` and `stale`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::key::DbKey;
use crate::time::{Millis, NEVER, TEN_YEARS};
use crate::words::{self, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeat {
    pub due: Millis,
    /// The invalidation's `STALE` window.
    pub stale: Millis,
}

/// One key's repeats. With only one, it is both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    first: Repeat,
    last: Repeat,
}

impl Pending {
    pub fn count(&self) -> usize {
        if self.first == self.last { 1 } else { 2 }
    }

    /// A repeat that falls between the two is left to the last, which becomes as strict as it was.
    fn with(self, new: Repeat) -> Self {
        let mut all = [self.first, new, self.last];
        all.sort_by_key(|repeat| repeat.due);
        let [first, middle, mut last] = all;
        if self.count() == 2 || first.due == last.due {
            last.stale = last.stale.min(middle.stale);
        }
        if first.due == last.due {
            last.stale = last.stale.min(first.stale);
            return Self { first: last, last };
        }
        Self { first, last }
    }

    pub fn encode(&self) -> Record {
        words::encode(
            &[self.first.due, self.first.stale, self.last.due, self.last.stale][..2 * self.count()],
        )
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let repeat = |bytes| {
            let [due, stale] = words::decode(bytes)?;
            (due > 0 && (0..=TEN_YEARS).contains(&stale)).then_some(Repeat { due, stale })
        };
        let (first, last) = record.split_at_checked(16)?;
        let (first, last) = (repeat(first)?, repeat(if last.is_empty() { first } else { last })?);
        (first == last || first.due < last.due).then_some(Self { first, last })
    }
}

#[derive(Default)]
pub struct Schedule {
    by_key: BTreeMap<DbKey, Pending>,
    by_time: BTreeSet<(Millis, DbKey)>,
    repeats: usize,
    key_bytes: usize,
}

impl Schedule {
    /// What the two trees and the name's allocation add to a key, as measured with trees at their
    /// usual fill of a little over half.
    const OVERHEAD: usize = 192;

    pub const fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new(), repeats: 0, key_bytes: 0 }
    }

    pub fn repeats(&self) -> usize {
        self.repeats
    }

    pub fn keys(&self) -> usize {
        self.by_key.len()
    }

    pub fn memory(&self) -> usize {
        self.key_bytes + self.keys() * Self::OVERHEAD
    }

    /// What a key adds to [`Self::memory`].
    pub fn cost(key: &DbKey) -> usize {
        key.name.len() + Self::OVERHEAD
    }

    pub fn get(&self, key: &DbKey) -> Option<Pending> {
        self.by_key.get(key).copied()
    }

    /// In order of key, from just after `key`.
    pub fn after(&self, key: Option<&DbKey>) -> impl Iterator<Item = (&DbKey, &Pending)> {
        self.by_key.range((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    pub fn next_due(&self) -> Millis {
        self.by_time.first().map_or(NEVER, |(due, _)| *due)
    }

    /// Returns what is now pending for the key.
    pub fn add(&mut self, key: DbKey, repeat: Repeat) -> Pending {
        let pending = self
            .get(&key)
            .map_or(Pending { first: repeat, last: repeat }, |pending| pending.with(repeat));
        self.set(key, Some(pending));
        pending
    }

    pub fn set(&mut self, key: DbKey, pending: Option<Pending>) {
        if let Some((key, old)) = self.by_key.remove_entry(&key) {
            self.repeats -= old.count();
            self.key_bytes -= key.name.len();
            self.by_time.remove(&(old.first.due, key));
        }
        if let Some(pending) = pending {
            self.repeats += pending.count();
            self.key_bytes += key.name.len();
            self.by_time.insert((pending.first.due, key.clone()));
            self.by_key.insert(key, pending);
        }
    }

    /// Takes a repeat that is due, and returns it with what is left for its key.
    pub fn take_due(&mut self, now: Millis) -> Option<(DbKey, Repeat, Option<Pending>)> {
        let key = self.by_time.first().filter(|(due, _)| *due <= now)?.1.clone();
        let Pending { first, last } = self.get(&key)?;
        let left = (first != last).then_some(Pending { first: last, last });
        self.set(key.clone(), left);
        Some((key, first, left))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_earliest_and_latest_fire_and_every_repeat_is_covered_by_one_as_late_and_as_strict() {
        for seed in 0..2000 {
            let (mut rng, mut schedule) = (StdRng::seed_from_u64(seed), Schedule::new());
            let repeat = |_| Repeat { due: rng.random_range(1..6), stale: rng.random_range(0..3) };
            let asked: Vec<_> = (0..=seed % 5).map(repeat).collect();
            for &repeat in &asked {
                let pending = schedule.add(DbKey::new(0, b"k"), repeat);
                assert_eq!(Pending::decode(&pending.encode()), Some(pending));
            }
            assert!(schedule.take_due(0).is_none());
            let fired: Vec<_> =
                std::iter::from_fn(|| schedule.take_due(9)).map(|taken| taken.1).collect();
            let span =
                |all: &[Repeat]| (all.iter().map(|r| r.due).min(), all.iter().map(|r| r.due).max());
            assert_eq!(span(&fired), span(&asked));
            for repeat in &asked {
                assert!(
                    fired.iter().any(|f| f.due >= repeat.due && f.stale <= repeat.stale),
                    "{asked:?} {fired:?}"
                );
            }
            assert_eq!((schedule.repeats(), schedule.memory(), schedule.next_due()), (0, 0, NEVER));
        }
    }
}
