//! One tag, and the table in which it stands for as long as an entry carries it.
//!
//! The server may free an entry on a background thread, and the last one takes its tag out of the
//! table: hence the locks. That thread takes only the table's, which a forked child never needs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::invalidations::{Invalidations, TagInvalidation};
use super::key_set::{KeySet, Keys};
use crate::stamp::Stamp;
use crate::time::{Millis, NEVER};

pub const LONGEST_TAG: usize = 512;
/// On one key.
pub const MOST_TAGS: usize = 1000;
/// Each tag keeps a copy of its keys' names. This is the most that one key's copies may take.
pub const MOST_NAME_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
struct Table {
    by_name: BTreeMap<Arc<[u8]>, Weak<Tag>>,
    /// The tags that await a sweep, in the order of their turns.
    to_sweep: BTreeMap<u64, Weak<Tag>>,
    last_turn: u64,
    /// The tags that list far more names than they have entries, as after a flush.
    to_prune: Vec<Weak<Tag>>,
    seed: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Registry(Arc<Mutex<Table>>);

#[derive(Debug)]
pub struct Tag {
    /// The stamp of its last invalidation, which is all that a hit reads.
    invalidated: AtomicU64,
    /// Zero if an entry may be fresh. Otherwise all are stale, and none of their keys expires before
    /// this, so an invalidation that holds floors no longer has nothing for a sweep to do.
    all_stale_until: AtomicI64,
    name: Arc<[u8]>,
    details: Mutex<Details>,
    registry: Registry,
}

#[derive(Debug, Default)]
struct Details {
    invalidations: Invalidations,
    held_until: Millis,
    keys: KeySet,
    sweep: Option<Sweep>,
    prune_cursor: Option<u64>,
}

#[derive(Debug)]
struct Sweep {
    turn: u64,
    cursor: u64,
    /// The tag was invalidated after this pass had begun.
    again: bool,
}

/// A panic has been logged where it happened, and must not make the tag unusable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Registry {
    pub fn new(seed: u32) -> Self {
        Self(Arc::new(Table { seed, ..Table::default() }.into()))
    }

    pub fn len(&self) -> usize {
        lock(&self.0).by_name.len()
    }

    pub fn sweeps(&self) -> usize {
        lock(&self.0).to_sweep.len()
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<Tag>> {
        lock(&self.0).by_name.get(name)?.upgrade()
    }

    pub fn get_or_create(&self, name: &[u8]) -> Arc<Tag> {
        self.get(name).unwrap_or_else(|| {
            let keys = KeySet::new(lock(&self.0).seed);
            let (invalidated, details) = (0.into(), Details { keys, ..Details::default() }.into());
            let tag = Arc::new(Tag {
                invalidated,
                all_stale_until: 0.into(),
                name: name.into(),
                details,
                registry: self.clone(),
            });
            lock(&self.0).by_name.insert(tag.name.clone(), Arc::downgrade(&tag));
            tag
        })
    }

    /// The tag whose turn it is, and the next few of its keys. Tags take turns, so that a large one
    /// does not hold up the small ones.
    pub fn next_to_sweep(&self) -> Option<(Arc<Tag>, Keys)> {
        let tag = std::iter::from_fn(|| lock(&self.0).to_sweep.pop_first())
            .find_map(|(_, tag)| tag.upgrade())?;
        let mut details = lock(&tag.details);
        let Sweep { cursor, again, .. } = details.sweep.take()?;
        let (keys, next) = details.keys.scan(cursor);
        details.sweep = match next {
            Some(cursor) => Some(Sweep { turn: self.take_turn(&tag), cursor, again }),
            None => again.then(|| Sweep { turn: self.take_turn(&tag), cursor: 0, again: false }),
        };
        drop(details);
        Some((tag, keys))
    }

    pub fn has_pruning(&self) -> bool {
        !lock(&self.0).to_prune.is_empty()
    }

    /// A tag that may list keys which have gone, and the next few of those to check.
    pub fn next_to_prune(&self) -> Option<(Arc<Tag>, Keys)> {
        let tag =
            std::iter::from_fn(|| lock(&self.0).to_prune.pop()).find_map(|tag| tag.upgrade())?;
        let mut details = lock(&tag.details);
        let (mut keys, next) = details.keys.scan(details.prune_cursor?);
        details.prune_cursor = next;
        lock(&self.0).to_prune.extend(next.map(|_| Arc::downgrade(&tag)));
        // A flush takes keys away without a word, and those that came back since are in twice.
        keys.sort_unstable();
        keys.dedup_by(|key, other| {
            (key == other).then(|| details.keys.remove(key.0, &key.1)).is_some()
        });
        drop(details);
        Some((tag, keys))
    }

    fn take_turn(&self, tag: &Arc<Tag>) -> u64 {
        let Table { to_sweep, last_turn, .. } = &mut *lock(&self.0);
        *last_turn += 1;
        to_sweep.insert(*last_turn, Arc::downgrade(tag));
        *last_turn
    }
}

impl Tag {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    #[inline]
    pub(super) fn is_invalidated_since(&self, stamp: Stamp) -> bool {
        self.invalidated.load(Relaxed) > stamp.0
    }

    pub(super) fn invalidation_since(&self, stamp: Stamp) -> Option<TagInvalidation> {
        let details = self.is_invalidated_since(stamp).then(|| lock(&self.details))?;
        let (first, stale_until) = details.invalidations.first_after(stamp)?;
        Some(TagInvalidation { at: first.time(), stale_until, held_until: details.held_until })
    }

    pub(super) fn invalidate(self: &Arc<Self>, stamp: Stamp, invalidation: TagInvalidation) {
        self.invalidated.store(stamp.0, Relaxed);
        let mut details = lock(&self.details);
        let is_stricter = details.invalidations.push(stamp, invalidation);
        details.held_until = details.held_until.max(invalidation.held_until);
        let unchanged_until = self.all_stale_until.load(Relaxed);
        if !is_stricter
            && invalidation.stale_until != 0
            && details.held_until.max(1) <= unchanged_until
        {
            return;
        }
        self.all_stale_until.store(NEVER, Relaxed);
        match &mut details.sweep {
            Some(sweep) => sweep.again |= sweep.cursor != 0,
            idle => {
                *idle = Some(Sweep { turn: self.registry.take_turn(self), cursor: 0, again: false })
            }
        }
    }

    /// Returns whether that calls for pruning the names that a flush has left behind.
    pub(super) fn add_key(self: &Arc<Self>, db: i32, name: &[u8]) -> bool {
        let mut details = lock(&self.details);
        details.keys.insert(db, name);
        let bloated =
            details.prune_cursor.is_none() && details.keys.len() > 2 * Arc::strong_count(self) + 64;
        if bloated {
            details.prune_cursor = Some(0);
            lock(&self.registry.0).to_prune.push(Arc::downgrade(self));
        }
        bloated
    }

    /// Notes an entry that is stale and whose key expires then, or with zero one that may be fresh.
    pub fn note_entry(&self, stale_until: Millis) {
        self.all_stale_until.store(self.all_stale_until.load(Relaxed).min(stale_until), Relaxed);
    }

    /// What falls to one of its entries, whose key's name is this long.
    pub(super) fn share_of_memory(self: &Arc<Self>, name_len: usize) -> usize {
        /// The tag's place in the table, and the counts and rounding of its two allocations.
        const OVERHEAD: usize = 112;
        const PER_NAME: usize = 5;
        (size_of::<Self>() + self.name.len() + OVERHEAD) / Arc::strong_count(self)
            + name_len
            + PER_NAME
    }

    pub fn remove_key(&self, db: i32, name: &[u8]) {
        lock(&self.details).keys.remove(db, name);
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        let details = self.details.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut table = lock(&self.registry.0);
        if let Some(sweep) = &details.sweep {
            table.to_sweep.remove(&sweep.turn);
        }
        // A new tag may have taken the name while this one was on its way here.
        if table.by_name.get(&self.name).is_some_and(|tag| tag.strong_count() == 0) {
            table.by_name.remove(&self.name);
        }
    }
}
