//! The table of families. Counting reads no clock: time passes only in [`Families::end_period`].

use std::collections::HashMap;

use nohash_hasher::BuildNoHashHasher;

use super::counts::Counts;
use super::naming::{FamilyId, MOST_FAMILIES, Naming};
use crate::time::{Millis, SECOND};

pub const PERIOD: Millis = 30 * SECOND;
/// Stands for the keys that match no pattern, and for the families that the table has no room for.
pub const OTHER: &[u8] = b"other";

#[derive(Default)]
pub struct Family {
    pub name: Box<[u8]>,
    pub total: Counts,
    /// The totals when the last period began, and when this one did.
    earlier: [Counts; 2],
}

impl Family {
    /// The counts of this period and the last.
    pub fn recent(&self) -> Counts {
        self.total.clone().combined(&self.earlier[0], u64::saturating_sub)
    }

    fn is_idle_this_period(&self) -> bool {
        self.total == self.earlier[1]
    }
}

#[derive(Default)]
pub struct Families {
    naming: Naming,
    by_id: HashMap<FamilyId, Box<Family>, BuildNoHashHasher<FamilyId>>,
    other: Option<Box<Family>>,
    /// Those that were idle for all of the last period, with the least used at the end.
    idle: Vec<FamilyId>,
}

impl Families {
    pub const fn new(naming: Naming) -> Self {
        let by_id = HashMap::with_hasher(BuildNoHashHasher::new());
        Self { naming, by_id, other: None, idle: Vec::new() }
    }

    /// Counts made under other names are dropped.
    pub fn rename(&mut self, naming: &Naming) {
        if self.naming != *naming {
            *self = Self::new(naming.clone());
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.naming));
    }

    #[inline(always)]
    pub fn count(&mut self, key: &[u8], add: impl FnOnce(&mut Counts)) {
        let id = self.naming.id(key);
        match id.and_then(|id| self.by_id.get_mut(&id)) {
            Some(family) => add(&mut family.total),
            None => add(&mut self.newcomer(id, key).total),
        }
    }

    #[cold]
    fn newcomer(&mut self, id: Option<FamilyId>, key: &[u8]) -> &mut Family {
        if let Some(id) = id.filter(|_| !self.is_full() || self.drop_an_idle_family()) {
            let name = self.naming.name(key);
            if *name != *OTHER {
                return self
                    .by_id
                    .entry(id)
                    .or_insert(Box::new(Family { name, ..Family::default() }));
            }
        }
        self.other()
    }

    fn other(&mut self) -> &mut Family {
        self.other
            .get_or_insert_with(|| Box::new(Family { name: OTHER.into(), ..Family::default() }))
    }

    /// Its counts go with it. In `other` they would look like a burst. Returns whether there was one.
    fn drop_an_idle_family(&mut self) -> bool {
        while let Some(id) = self.idle.pop() {
            if self.by_id[&id].is_idle_this_period() {
                self.by_id.remove(&id);
                return true;
            }
        }
        false
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() == MOST_FAMILIES
    }

    /// To be called every [`PERIOD`].
    pub fn end_period(&mut self) {
        let idle = self.by_id.iter().filter(|(_, family)| family.is_idle_this_period());
        self.idle = idle.map(|(id, _)| *id).collect();
        self.idle.sort_by_key(|id| u64::MAX - self.by_id[id].total.answers());
        for family in self.by_id.values_mut().chain(&mut self.other) {
            family.earlier.swap(0, 1);
            family.earlier[1] = family.total.clone();
        }
    }

    /// By name, with `other` last.
    pub fn all(&self) -> Vec<&Family> {
        let mut all: Vec<&Family> = self.by_id.values().map(Box::as_ref).collect();
        all.sort_unstable_by_key(|family| &family.name);
        all.extend(self.other.as_deref());
        all
    }
}
