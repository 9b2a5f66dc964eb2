//! The changes that writers have announced and not yet closed.
//!
//! A change's record, version 1, is its id alone once it has closed, and otherwise four words:
//! `id`, `closes_at`, `stale` and `keeps`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::key::DbKey;
use crate::stamp::Stamp;
use crate::time::{Millis, TEN_YEARS};
use crate::words::{self, Record};

/// Past a limit, a change is filed under this database and its key's [`coarse_name`].
pub const COARSE: i32 = -2;
/// On one key or tag.
const MOST_AT_ONCE: usize = 1024;

/// One of 4,096, the same on every node.
pub fn coarse_name(name: &[u8]) -> [u8; 2] {
    (xxh3_64(name) as u16 >> 4).to_le_bytes()
}

/// Stands for the id that a client has drawn for one transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangeId(pub u64);

impl ChangeId {
    pub fn of(name: &[u8]) -> Self {
        Self(xxh3_64(name))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub id: ChangeId,
    /// When it closes by itself.
    pub closes_at: Millis,
    /// Its `STALE` window.
    pub stale: Millis,
    /// Its closing leaves a value.
    pub keeps: bool,
    pub opened: Opened,
}

/// When a change opened here. Never stored, so zeros for one that came from elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opened {
    /// The last change of its name before it.
    pub after: Stamp,
    pub first: Stamp,
    /// When it was last prolonged with no other change in between.
    pub last: Stamp,
}

impl Change {
    pub fn encode(&self) -> Record {
        words::encode(&[self.id.0.cast_signed(), self.closes_at, self.stale, self.keeps.into()])
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let [id, closes_at @ (1..), stale @ 0..=TEN_YEARS, keeps @ 0..=1] = words::decode(record)?
        else {
            return None;
        };
        let id = ChangeId(id.cast_unsigned());
        Some(Self { id, closes_at, stale, keeps: keeps == 1, opened: Opened::default() })
    }
}

type OfOneKey = SmallVec<[Change; 1]>;

#[derive(Default)]
pub struct OpenChanges {
    by_key: BTreeMap<DbKey, OfOneKey>,
    by_time: BTreeSet<(Millis, u64, DbKey)>,
    key_bytes: usize,
}

impl OpenChanges {
    /// What the two trees and the name's allocation add to a change, with trees at their usual fill.
    const OVERHEAD: usize = 256;

    pub fn len(&self) -> usize {
        self.by_time.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_time.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.key_bytes + self.len() * Self::OVERHEAD
    }

    /// Whether a change is open already, or else can be kept within this much memory.
    pub fn has_room_for(&self, key: &DbKey, id: ChangeId, bytes: u64) -> bool {
        let open = self.of(key);
        open.len() < MOST_AT_ONCE
            && (self.memory() + Self::OVERHEAD + key.name.len()) as u64 <= bytes
            || open.iter().any(|change| change.id == id)
    }

    pub fn of(&self, key: &DbKey) -> &[Change] {
        self.by_key.get(key).map_or(&[], |changes| changes)
    }

    /// In order of key, from just after `key`.
    pub fn after(&self, key: Option<&DbKey>) -> impl Iterator<Item = (&DbKey, &[Change])> {
        let rest =
            self.by_key.range((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        rest.map(|(key, changes)| (key, &changes[..]))
    }

    /// The next to close by itself, and when.
    pub fn first(&self) -> Option<(Millis, ChangeId, &DbKey)> {
        self.by_time.first().map(|(closes_at, id, key)| (*closes_at, ChangeId(*id), key))
    }

    /// The same id again is prolonged, never cut short, and becomes as strict as either. Returns the
    /// change as it now stands.
    pub fn open(&mut self, key: DbKey, new: Change) -> Change {
        let changes = self.by_key.entry(key.clone()).or_default();
        let change = match changes.iter().position(|old| old.id == new.id) {
            Some(index) => {
                let old = changes.swap_remove(index);
                self.by_time.remove(&(old.closes_at, old.id.0, key.clone()));
                let (closes_at, stale) =
                    (old.closes_at.max(new.closes_at), old.stale.min(new.stale));
                Change { closes_at, stale, keeps: old.keeps && new.keeps, ..new }
            }
            None => {
                self.key_bytes += key.name.len();
                new
            }
        };
        changes.push(change);
        self.by_time.insert((change.closes_at, change.id.0, key));
        change
    }

    pub fn close(&mut self, key: &DbKey, id: ChangeId) -> Option<Change> {
        let changes = self.by_key.get_mut(key)?;
        let change = changes.swap_remove(changes.iter().position(|change| change.id == id)?);
        if changes.is_empty() {
            self.by_key.remove(key);
        } else if changes.capacity() > 4 * changes.len() {
            changes.shrink_to_fit();
        }
        self.by_time.remove(&(change.closes_at, id.0, key.clone()));
        self.key_bytes -= key.name.len();
        Some(change)
    }
}
