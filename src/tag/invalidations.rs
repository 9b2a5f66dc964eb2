//! What has been done to one tag.

use smallvec::SmallVec;

use crate::stamp::Stamp;
use crate::time::Millis;
use crate::words::{self, Record};

/// Its record, version 1, is these three words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TagInvalidation {
    pub at: Millis,
    /// Values are stale until then, and gone after. Zero deletes them.
    pub stale_until: Millis,
    /// Floors are held until then.
    pub held_until: Millis,
}

impl TagInvalidation {
    /// A `stale` window of zero deletes.
    pub fn new(stale: Millis, hold: Millis, now: Millis) -> Self {
        Self {
            at: now,
            stale_until: if stale == 0 { 0 } else { now + stale },
            held_until: now + hold,
        }
    }

    /// One that does all that either does.
    pub fn and(self, other: Self) -> Self {
        Self {
            at: self.at.min(other.at),
            stale_until: self.stale_until.min(other.stale_until),
            held_until: self.held_until.max(other.held_until),
        }
    }

    pub fn encode(&self) -> Record {
        words::encode(&[self.at, self.stale_until, self.held_until])
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let times @ [at, stale_until, held_until] = words::decode(record)?;
        let sane = times.iter().all(|time| (0..Stamp::LAST_TIME).contains(time));
        sane.then_some(Self { at, stale_until, held_until })
    }
}

/// Beyond this many `STALE` windows at once, the closest two are merged into the shorter.
const MOST_WINDOWS: usize = 8;

/// The stamp and `stale_until` of each invalidation that no later one makes redundant. Both ascend,
/// so the first after some stamp is also the strictest since then.
#[derive(Debug, Default)]
pub(super) struct Invalidations(SmallVec<[(Stamp, Millis); 1]>);

impl Invalidations {
    pub fn last(&self) -> Option<Stamp> {
        self.0.last().map(|(stamp, _)| *stamp)
    }

    pub fn first_after(&self, stamp: Stamp) -> Option<(Stamp, Millis)> {
        self.0.iter().find(|(invalidated, _)| *invalidated > stamp).copied()
    }

    pub fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() * size_of::<(Stamp, Millis)>() } else { 0 }
    }

    /// Returns whether it cuts an earlier window short.
    pub fn push(
        &mut self,
        stamp: Stamp,
        TagInvalidation { at, stale_until, .. }: TagInvalidation,
    ) -> bool {
        let is_stricter = self.0.last().is_some_and(|(_, until)| *until > stale_until);
        self.0.truncate(self.0.partition_point(|(_, until)| *until < stale_until));
        // Of the windows that are over, the last one covers all that the others do. A deletion does
        // more, as it also ends the round.
        let deletions = self.0.partition_point(|(_, until)| *until == 0);
        let over = self.0.partition_point(|(_, until)| *until <= at);
        self.0.drain(deletions..over.saturating_sub(1).max(deletions));
        if self.0.len() == MOST_WINDOWS {
            let gap = |&index: &usize| self.0[index].1 - self.0[index - 1].1;
            let later = (deletions + 2..MOST_WINDOWS).min_by_key(gap).expect("several windows");
            self.0[later - 1].0 = self.0.remove(later).0;
        }
        self.0.push((stamp, stale_until));
        is_stricter
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_stays_one_when_later_windows_are_over() {
        let mut all = Invalidations::default();
        for (stamp, stale) in (1..).zip([0, 5, 5, 5]) {
            all.push(Stamp(stamp), TagInvalidation::new(stale, 0, 100 * stamp as Millis));
        }
        assert_eq!(all.0[..], [(Stamp(1), 0), (Stamp(3), 305), (Stamp(4), 405)]);
    }
}
