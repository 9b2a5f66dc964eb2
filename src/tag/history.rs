//! Recent invalidations, of tags that keys carry or not, in bounded memory.

use std::collections::BTreeMap;

use super::invalidations::{Invalidations, TagInvalidation};
use crate::stamp::Stamp;
use crate::time::Millis;

/// What the two trees take for a tag, as measured.
const TAG_BYTES: usize = 96;
const MOST_TAGS: usize = 1_000_000;

/// Tags go by a hash of their name: a collision costs one more load.
#[derive(Default)]
pub(super) struct History {
    by_tag: BTreeMap<u64, Invalidations>,
    /// By each tag's last invalidation.
    by_age: BTreeMap<Stamp, u64>,
    /// The latest invalidation that has been dropped.
    forgotten: Stamp,
    window_bytes: usize,
}

impl History {
    pub fn len(&self) -> usize {
        self.by_tag.len()
    }

    pub fn memory(&self) -> usize {
        self.len() * TAG_BYTES + self.window_bytes
    }

    pub fn oldest(&self) -> Option<Stamp> {
        self.by_age.keys().next().copied()
    }

    pub fn forgotten(&self) -> Stamp {
        self.forgotten
    }

    pub fn exceeds(&self, bytes: u64) -> bool {
        self.len() > MOST_TAGS || self.memory() as u64 > bytes
    }

    pub fn push(&mut self, tag: u64, stamp: Stamp, invalidation: TagInvalidation) {
        let known = self.by_tag.entry(tag).or_default();
        if let Some(last) = known.last() {
            self.by_age.remove(&last);
        }
        self.window_bytes -= known.heap_bytes();
        known.push(stamp, invalidation);
        self.window_bytes += known.heap_bytes();
        self.by_age.insert(stamp, tag);
    }

    pub fn forget_oldest(&mut self) {
        if let Some((stamp, tag)) = self.by_age.pop_first() {
            self.window_bytes -= self.by_tag.remove(&tag).map_or(0, |known| known.heap_bytes());
            self.forgotten = stamp;
        }
    }

    /// The `stale_until` of the strictest invalidation of a tag after `stamp`. What may have been
    /// forgotten counts as a deletion.
    pub fn since(&self, tag: u64, stamp: Stamp) -> Option<Millis> {
        if self.forgotten > stamp {
            return Some(0);
        }
        self.by_tag.get(&tag)?.first_after(stamp).map(|(_, stale_until)| stale_until)
    }
}
