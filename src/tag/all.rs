//! One node's tags.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::history::History;
use super::invalidations::TagInvalidation;
use super::key_set::Keys;
use super::registry::{Registry, Tag};
use super::set::TagSet;
use crate::stamp::{Stamp, Stamps};
use crate::time::{Millis, NEVER};

/// The most tags to drop from the history at a time.
const TRIM_BUDGET: usize = 2048;

pub struct Tags {
    registry: Registry,
    stamps: Stamps,
    history: History,
    latest_invalidation: Stamp,
    seed: u64,
}

impl Tags {
    /// `random` must differ from that of every other node, and of every earlier run.
    pub fn new(random: u64) -> Self {
        let (registry, history) =
            (Registry::new(xxh3_64_with_seed(b"", random) as u32), History::default());
        Self {
            registry,
            stamps: Stamps::new(random),
            history,
            latest_invalidation: Stamp(0),
            seed: random,
        }
    }

    /// The tags for an entry that is being stored, which no invalidation so far concerns.
    pub fn attach<'a>(&self, names: impl IntoIterator<Item = &'a [u8]>) -> TagSet {
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort_unstable();
        names.dedup();
        let tags = names.iter().map(|name| self.registry.get_or_create(name));
        TagSet::new(self.stamps.last(), tags.inspect(|tag| tag.note_entry(0)).collect())
    }

    /// The same tags, for an entry to whose state their invalidations have been applied.
    pub fn restamp(&self, tags: &TagSet) -> TagSet {
        let tags = tags.clone();
        tags.stamp.set(self.stamps.last());
        tags
    }

    /// Takes the same time however many entries carry the tag. Returns whether any do.
    pub fn invalidate(
        &mut self,
        name: &[u8],
        invalidation: TagInvalidation,
        history_bytes: u64,
    ) -> bool {
        let stamp = self.stamps.next(Stamp::before(invalidation.at));
        self.latest_invalidation = stamp;
        let carried =
            self.registry.get(name).map(|tag| tag.invalidate(stamp, invalidation)).is_some();
        self.history.push(xxh3_64_with_seed(name, self.seed), stamp, invalidation);
        // That added one tag, or a few windows.
        for _ in 0..3 {
            if self.history.exceeds(history_bytes) {
                self.history.forget_oldest();
            }
        }
        carried
    }

    /// Invalidates the entries that carry a tag, and leaves the history as it is.
    pub fn invalidate_entries(&mut self, name: &[u8], invalidation: TagInvalidation) {
        if let Some(tag) = self.registry.get(name) {
            self.latest_invalidation = self.stamps.next(Stamp::before(invalidation.at));
            tag.invalidate(self.latest_invalidation, invalidation);
        }
    }

    #[inline]
    pub fn latest_invalidation(&self) -> Stamp {
        self.latest_invalidation
    }

    /// The id for a round that opens now.
    pub fn open_round(&mut self, now: Millis) -> u64 {
        self.stamps.seal(Stamp::before(now)).1
    }

    /// The fence. If one of a fill's tags has been invalidated since its round opened, or may have
    /// been, returns until when the fill may be kept as stale: zero for not at all.
    pub fn fence<'a>(
        &self,
        round: u64,
        names: impl IntoIterator<Item = &'a [u8]>,
    ) -> Option<Millis> {
        match self.stamps.sealed_at(round) {
            Some(opened) => self.since(opened, names),
            None => names.into_iter().next().map(|_| 0),
        }
    }

    /// A stamp after every invalidation so far and before every later one, for a copy of an entry.
    pub fn as_of(&self, now: Millis) -> Stamp {
        self.stamps.last().max(Stamp::before(now))
    }

    /// As [`Self::fence`], for a copy of an entry that arrives.
    pub fn since<'a>(
        &self,
        as_of: Stamp,
        names: impl IntoIterator<Item = &'a [u8]>,
    ) -> Option<Millis> {
        let since = |name| self.history.since(xxh3_64_with_seed(name, self.seed), as_of);
        names.into_iter().filter_map(since).min()
    }

    /// After a change of role, this node cannot vouch for the rounds that it opened before.
    pub fn disown_rounds(&mut self, random: u64) {
        self.stamps.change_secret(random);
    }

    /// For a data set that comes from a file or a primary, to which the old history does not apply.
    pub fn start_over(&mut self, random: u64) {
        self.history = History::default();
        self.disown_rounds(random);
    }

    /// Drops some of what is older than `age` or beyond `bytes`. Returns when there is more to drop.
    pub fn trim_history(&mut self, age: Millis, bytes: u64, now: Millis) -> Millis {
        for _ in 0..TRIM_BUDGET {
            let ends_at = self.history.oldest().map_or(NEVER, |oldest| oldest.time() + age);
            if ends_at > now && !self.history.exceeds(bytes) {
                return ends_at;
            }
            self.history.forget_oldest();
        }
        now
    }

    /// A tag that awaits a sweep, and the next few of its keys.
    pub fn next_to_sweep(&self) -> Option<(Arc<Tag>, Keys)> {
        self.registry.next_to_sweep()
    }

    /// As [`Self::next_to_sweep`], for a tag that may list keys which have gone.
    pub fn next_to_prune(&self) -> Option<(Arc<Tag>, Keys)> {
        self.registry.next_to_prune()
    }

    pub fn has_pruning(&self) -> bool {
        self.registry.has_pruning()
    }

    pub fn count(&self) -> usize {
        self.registry.len()
    }

    pub fn sweeps_pending(&self) -> usize {
        self.registry.sweeps()
    }

    /// When the latest invalidation that the history has dropped was made.
    pub fn history_begins(&self) -> Millis {
        self.history.forgotten().time()
    }

    pub fn history_len(&self) -> usize {
        self.history.len()
    }

    pub fn history_memory(&self) -> usize {
        self.history.memory()
    }
}
