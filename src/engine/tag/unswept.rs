//! What the timer has yet to do for tags, apart from what each tag keeps itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::tag::{KeySet, Keys, Tag};
use crate::time::Millis;

pub struct Sweep {
    /// Entries that have come from a file or another node, and that replicas may see otherwise. If
    /// one came invalidated, no tag knows of that, and its key may still have the old expiry.
    pub(super) arrivals: KeySet,
    /// Names that have been taken from a tag, or from the arrivals, and not yet visited. A key with
    /// many tags is slow to remove, so even a few may not fit in one run.
    pub(super) taken: (Option<Arc<Tag>>, Keys),
    /// Each tag that an import has missed, and until when its values may stay as stale.
    pub(super) missed: BTreeMap<Box<[u8]>, Millis>,
}

impl Sweep {
    pub fn new(seed: u32) -> Self {
        Self { arrivals: KeySet::new(seed), taken: Default::default(), missed: BTreeMap::new() }
    }

    /// Takes a few, each with the identity of its database.
    pub(super) fn take_arrivals(&mut self) -> Keys {
        let some = match self.arrivals.scan(0) {
            (first, Some(next)) if first.is_empty() => self.arrivals.scan(next).0,
            (first, _) => first,
        };
        some.iter().for_each(|(db, name)| self.arrivals.remove(*db, name));
        some
    }
}
