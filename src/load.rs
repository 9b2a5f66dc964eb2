//! The loads in flight: one record for each token that is out. A gate's slot, a line's hand-over and
//! `CACHE.LOADS` all go by that record. Times here are on the monotonic clock.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::{BatchId, Token, Version};
use crate::gate::SlotId;
use crate::observe::{Name, shortened};
use crate::stamp::{Stamp, Stamps};
use crate::time::Millis;

/// Beyond this many, a load is recorded only if a gate or a line needs it. So in a flood the oldest
/// are followed, which are the ones that an operator looks for.
pub const MOST_LOADS: usize = 10_000;
/// What a record takes, as measured.
const LOAD_BYTES: usize = 192;

#[derive(Debug)]
pub struct Load {
    pub token: Token,
    pub db: i32,
    pub key: Name,
    /// Of the whole name.
    pub key_hash: u64,
    /// The id of the connection that got the token.
    pub client: u64,
    pub began: Stamp,
    /// The key's floor at that moment. Its waiters may know of that version.
    pub floor: Option<Version>,
    pub batch: Option<BatchId>,
    pub lock_until: Cell<Millis>,
    pub is_audit: Cell<bool>,
    slot: Cell<Option<SlotId>>,
}

pub fn key_hash(db: i32, name: &[u8]) -> u64 {
    xxh3_64_with_seed(name, db.cast_unsigned().into())
}

impl Load {
    pub fn new(token: Token, db: i32, name: &[u8], client: u64, began: Stamp) -> Self {
        let (key, key_hash) = (shortened(name), key_hash(db, name));
        let (floor, batch, lock_until, is_audit, slot) = Default::default();
        Self { token, db, key, key_hash, client, began, floor, batch, lock_until, is_audit, slot }
    }

    /// The slot that a gate gave it. The gate may have ended that since, for its silence.
    pub fn slot(&self) -> Option<SlotId> {
        self.slot.get()
    }
}

pub struct Loads {
    /// The holder's half of a token is the sealed stamp of its grant, which is its place here.
    by_age: BTreeMap<Stamp, Rc<Load>>,
    pub stamps: Stamps,
    gated: usize,
    /// Where [`Self::drop_silent`] goes on.
    cursor: Stamp,
}

impl Loads {
    pub fn new(secret: u64) -> Self {
        Self { by_age: BTreeMap::new(), stamps: Stamps::new(secret), gated: 0, cursor: Stamp(0) }
    }

    /// After a change of role, the tokens that are out will come back to another server.
    pub fn forget_all(&mut self, secret: u64) {
        self.stamps.change_secret(secret);
        (self.by_age, self.gated) = Default::default();
    }

    pub fn is_empty(&self) -> bool {
        self.by_age.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.by_age.len() >= MOST_LOADS
    }

    /// What the records of loads with a slot take.
    pub fn gated_memory(&self) -> usize {
        self.gated * LOAD_BYTES
    }

    pub fn begin(&mut self, load: Load) -> Rc<Load> {
        let load = Rc::new(load);
        self.by_age.insert(self.stamps.unseal(load.token.holder.get()), load.clone());
        load
    }

    pub fn get(&self, holder: u64) -> Option<Rc<Load>> {
        self.by_age.get(&self.stamps.unseal(holder)).cloned()
    }

    /// Returns the slot that it had.
    pub fn set_slot(&mut self, load: &Load, slot: Option<SlotId>) -> Option<SlotId> {
        let old = load.slot.replace(slot);
        self.gated = self.gated + usize::from(slot.is_some()) - usize::from(old.is_some());
        old
    }

    /// Returns its record and its slot.
    pub fn end(&mut self, holder: u64) -> Option<(Rc<Load>, Option<SlotId>)> {
        let load = self.by_age.remove(&self.stamps.unseal(holder))?;
        let slot = self.set_slot(&load, None);
        Some((load, slot))
    }

    /// The oldest, and few enough to go through in a fraction of a millisecond.
    pub fn oldest(&self) -> impl Iterator<Item = &Rc<Load>> {
        self.by_age.values().take(MOST_LOADS)
    }

    /// Drops some of the loads whose locks have run out, unless a gate or a line still counts on
    /// them. While there is room they stay for `late_fill` more, so that a late fill's time is known.
    /// Returns whether it has come to the end.
    pub fn drop_silent(
        &mut self,
        late_fill: Millis,
        now: Millis,
        is_taken: impl Fn(SlotId) -> bool,
    ) -> bool {
        let grace = if self.by_age.len() > MOST_LOADS / 2 { 0 } else { late_fill };
        let first_surplus = self.by_age.keys().nth(MOST_LOADS).map_or(Stamp::MAX, |&place| place);
        let (mut rest, mut silent) = (self.by_age.range(self.cursor..), Vec::new());
        for (&place, load) in rest.by_ref().take(MOST_LOADS / 2) {
            if !load.slot().is_some_and(&is_taken) {
                self.gated -= usize::from(load.slot.take().is_some());
                let is_followed = place < first_surplus && load.lock_until.get() + grace > now;
                silent.extend((!is_followed && Rc::strong_count(load) == 1).then_some(place));
            }
        }
        let next = rest.next().map(|(&place, _)| place);
        silent.iter().for_each(|place| _ = self.by_age.remove(place));
        self.cursor = next.unwrap_or_default();
        next.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_load_goes_unless_it_is_renewed_or_a_line_holds_it_or_there_is_room() {
        let mut loads = Loads::new(1);
        let mut begin = |now| {
            let (began, holder) = loads.stamps.seal(Stamp::before(now));
            let load = loads.begin(Load::new(Token::new(1, holder), 0, b"k", 1, began));
            load.lock_until.set(now + 9);
            load
        };
        let mut all: Vec<_> = (0..2 * MOST_LOADS as Millis).map(&mut begin).collect();
        all[7].lock_until.set(1_000_000);
        let in_a_line = all.swap_remove(9);
        drop(all);
        let left = |loads: &mut Loads, late_fill| -> Vec<_> {
            while !loads.drop_silent(late_fill, 100_000, |_| false) {}
            loads.oldest().map(|load| load.began.time()).collect()
        };
        assert_eq!(left(&mut loads, 0), [7, 9]);
        drop(in_a_line);
        assert_eq!(left(&mut loads, 1_000_000), [7, 9]);
        assert_eq!(left(&mut loads, 0), [7]);
    }
}
