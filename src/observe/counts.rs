//! What is counted for one family.

use std::ops::{Index, IndexMut};

use super::histogram::Histogram;
use crate::cache::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Loads,
    Filled,
    /// Those of the filled loads that found no row.
    NoRow,
    Outdated,
    Refused,
    Unlocked,
    Passed,
    Failed,
    /// The lock ran out. The load may still end in any of the other ways.
    RanOut,
    Waits,
    Audited,
    Mismatched,
}

impl Count {
    pub const ALL: [(Self, &str); 12] = [
        (Self::Loads, "loads"),
        (Self::Filled, "filled"),
        (Self::NoRow, "no-row"),
        (Self::Outdated, "outdated"),
        (Self::Refused, "refused"),
        (Self::Unlocked, "unlocked"),
        (Self::Passed, "passed"),
        (Self::Failed, "failed"),
        (Self::RanOut, "ran-out"),
        (Self::Waits, "waits"),
        (Self::Audited, "audited"),
        (Self::Mismatched, "mismatched"),
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    answers: [u64; Status::ALL.len()],
    others: [u64; Count::ALL.len()],
    pub load_time: Histogram,
    pub wait_time: Histogram,
}

impl Counts {
    pub fn answers(&self) -> u64 {
        self.answers.iter().sum()
    }

    pub(super) fn combined(mut self, other: &Self, by: fn(u64, u64) -> u64) -> Self {
        let own = self.answers.iter_mut().chain(&mut self.others);
        own.zip(other.answers.iter().chain(&other.others)).for_each(|(a, b)| *a = by(*a, *b));
        self.load_time.combine(&other.load_time, by);
        self.wait_time.combine(&other.wait_time, by);
        self
    }
}

macro_rules! indexed_by {
    ($($index:ty => $field:ident),*) => {$(
        impl Index<$index> for Counts {
            type Output = u64;

            fn index(&self, index: $index) -> &u64 {
                &self.$field[index as usize]
            }
        }

        impl IndexMut<$index> for Counts {
            #[inline]
            fn index_mut(&mut self, index: $index) -> &mut u64 {
                &mut self.$field[index as usize]
            }
        }
    )*};
}

indexed_by!(Status => answers, Count => others);
