//! The tags of one entry.

use std::cell::Cell;
use std::slice;
use std::sync::Arc;

use super::invalidations::TagInvalidation;
use super::registry::{MOST_NAME_BYTES, Tag};
use crate::stamp::Stamp;
use crate::time::Millis;

#[derive(Clone, Debug)]
pub struct TagSet {
    /// Invalidations up to this one came before the entry, or have been applied to it.
    pub(super) stamp: Cell<Stamp>,
    tags: List,
}

#[derive(Clone, Debug)]
enum List {
    One(Arc<Tag>),
    Other(Box<[Arc<Tag>]>),
}

impl Default for TagSet {
    fn default() -> Self {
        Self { stamp: Cell::default(), tags: List::Other(Box::default()) }
    }
}

impl TagSet {
    pub(super) fn new(stamp: Stamp, tags: Vec<Arc<Tag>>) -> Self {
        let one = <[_; 1]>::try_from(tags).map(|[tag]| List::One(tag));
        Self { stamp: stamp.into(), tags: one.unwrap_or_else(|tags| List::Other(tags.into())) }
    }

    #[inline]
    fn tags(&self) -> &[Arc<Tag>] {
        match &self.tags {
            List::One(tag) => slice::from_ref(tag),
            List::Other(tags) => tags,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tags().is_empty()
    }

    /// In ascending order.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.tags().iter().map(|tag| tag.name())
    }

    pub fn contains(&self, tag: &Arc<Tag>) -> bool {
        self.tags().binary_search_by(|own| own.name().cmp(tag.name())).is_ok()
    }

    pub fn has_same_tags(&self, other: &Self) -> bool {
        self.tags().iter().map(Arc::as_ptr).eq(other.tags().iter().map(Arc::as_ptr))
    }

    #[inline]
    pub fn is_invalidated(&self) -> bool {
        self.tags().iter().any(|tag| tag.is_invalidated_since(self.stamp.get()))
    }

    /// The same for a hit, which looks at no tag unless some tag on this node has been invalidated
    /// since the last look. `latest` is the stamp of the last such invalidation.
    #[inline]
    pub fn is_valid(&self, latest: Stamp) -> bool {
        if self.stamp.get() < latest && !self.is_invalidated() {
            self.stamp.set(latest);
        }
        self.stamp.get() >= latest
    }

    /// [`Tag::note_entry`] for each.
    pub fn note_entry(&self, stale_until: Millis) {
        self.tags().iter().for_each(|tag| tag.note_entry(stale_until));
    }

    /// All that has been done to these tags since the entry was stored, as one invalidation.
    pub fn invalidation(&self) -> Option<TagInvalidation> {
        let each = self.tags().iter().filter_map(|tag| tag.invalidation_since(self.stamp.get()));
        each.reduce(TagInvalidation::and)
    }

    /// Tells each tag where to find the entry. Returns whether that calls for pruning.
    pub fn add_key(&self, db: i32, name: &[u8]) -> bool {
        // A write is refused past this, but `COPY` and `RESTORE` can give the entry a longer name.
        if name.len() * self.tags().len() > MOST_NAME_BYTES {
            return false;
        }
        self.tags().iter().fold(false, |begun, tag| tag.add_key(db, name) | begun)
    }

    pub fn remove_key(&self, db: i32, name: &[u8]) {
        self.tags().iter().for_each(|tag| tag.remove_key(db, name));
    }

    /// The allocation that it owns, if any.
    pub fn list(&mut self) -> Option<&mut Box<[Arc<Tag>]>> {
        match &mut self.tags {
            List::One(_) => None,
            List::Other(tags) => Some(tags),
        }
    }

    /// With its share of each tag, in a key whose name is this long.
    pub fn memory(&self, name_len: usize) -> usize {
        let list = if let List::Other(tags) = &self.tags { size_of_val(&**tags) } else { 0 };
        list + self.tags().iter().map(|tag| tag.share_of_memory(name_len)).sum::<usize>()
    }
}
