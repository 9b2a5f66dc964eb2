//! Times, counted in fixed buckets.

use crate::time::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The last is for the times above every bound.
    counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: u64,
}

impl Histogram {
    pub const BOUNDS: [Millis; 15] =
        [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000];

    /// A time below zero means that the clock was set back.
    pub fn add(&mut self, time: Millis) {
        self.counts[Self::BOUNDS.iter().take_while(|&&bound| bound < time).count()] += 1;
        self.sum += time.max(0).cast_unsigned();
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many times were at most each bound, and then how many there were in all.
    pub fn cumulative(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().scan(0, |sum, count| {
            *sum += count;
            Some(*sum)
        })
    }

    /// The bucket that holds a percentile, as an index into [`Self::BOUNDS`] or one past them.
    pub fn bucket_of(&self, percentile: u64) -> Option<usize> {
        let rank = (self.total() * percentile).div_ceil(100).max(1);
        self.cumulative().position(|count| count >= rank)
    }

    pub(super) fn combine(&mut self, other: &Self, by: fn(u64, u64) -> u64) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, other)| *own = by(*own, other));
        self.sum = by(self.sum, other.sum);
    }
}
