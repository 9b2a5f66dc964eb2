//! The rules of a queue: writes, claims and acknowledgements.
//!
//! A sequence is both a write's rank and, being Unix microseconds, its time. So the sequence of a
//! key's oldest unacknowledged write serves as its place in the queue and gives its age. Every
//! operation is O(log n), in ordered maps that never pause to rehash.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::item::{Claim, Item, Sequence};
use super::limits::ClaimSize;
use crate::time::Millis;

pub(super) type Name = Arc<[u8]>;

#[derive(Debug, PartialEq, Eq)]
pub enum Ack {
    /// That is not the key's latest claim.
    Ignored,
    /// The claim is released, and a newer write is waiting.
    StillDirty,
    /// The key is out of the queue. This is the value that the database now has, if it has a row.
    Clean(Option<Box<[u8]>>),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Queue {
    last_sequence: Sequence,
    pub(super) items: BTreeMap<Name, Item>,
    /// Each item is in one of these two, by `since`.
    pub(super) ready: BTreeMap<Sequence, Name>,
    pub(super) claimed: BTreeMap<Sequence, Name>,
    /// The claimed ones, by the end of their claim.
    pub(super) deadlines: BTreeMap<(Millis, Sequence), ()>,
    bytes: usize,
}

impl Queue {
    /// Far beyond any clock, and far from overflow.
    const LAST_SEQUENCE: Sequence = 1 << 62;
    /// What the trees and two allocations add to a key and its value, as measured.
    pub const OVERHEAD: usize = 224;

    /// An empty queue whose next sequence is above `last_sequence`.
    pub fn after(last_sequence: Sequence) -> Option<Self> {
        (0..Self::LAST_SEQUENCE)
            .contains(&last_sequence)
            .then(|| Self { last_sequence, ..Self::default() })
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn claimed(&self) -> usize {
        self.claimed.len()
    }

    /// The length of all its keys and values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory(&self) -> usize {
        self.bytes + self.len() * Self::OVERHEAD
    }

    pub fn last_sequence(&self) -> Sequence {
        self.last_sequence
    }

    pub fn next_sequence(&self, now_micros: i64) -> Sequence {
        (self.last_sequence + 1).max(now_micros)
    }

    pub fn get(&self, key: &[u8]) -> Option<&Item> {
        self.items.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Item)> {
        self.items.iter().map(|(key, item)| (&**key, item))
    }

    /// The oldest write that is not acknowledged.
    pub fn oldest(&self) -> Option<Sequence> {
        self.ready.keys().next().into_iter().chain(self.claimed.keys().next()).copied().min()
    }

    /// When the first claim runs out.
    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.keys().next().map(|deadline| deadline.0)
    }

    /// Records a write, or with no value a delete, in place of any pending one. Refuses a sequence
    /// that does not ascend.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>, sequence: Sequence) -> bool {
        if !(self.last_sequence + 1..Self::LAST_SEQUENCE).contains(&sequence) {
            return false;
        }
        self.last_sequence = sequence;
        let value = value.map(Box::from);
        let Some(item) = self.items.get_mut(key) else {
            self.insert(key.into(), Item { value, sequence, since: sequence, claim: None });
            return true;
        };
        self.bytes -= item.value_len();
        (item.value, item.sequence) = (value, sequence);
        self.bytes += item.value_len();
        if let Some(claim) = &mut item.claim {
            claim.overtaken_by.get_or_insert(sequence);
        }
        true
    }

    /// The keys that a worker may claim: those whose claim ran out, then the others, oldest first.
    pub fn claimable(&self, now: Millis) -> impl Iterator<Item = &Name> {
        let lapsed = self.deadlines.keys().take_while(move |(until, _)| *until <= now);
        lapsed.map(|(_, since)| &self.claimed[since]).chain(self.ready.values())
    }

    /// Claims a key's latest write, in place of any earlier claim.
    pub fn claim(&mut self, key: &[u8], until: Millis) -> Option<&Item> {
        let item = self.items.get_mut(key)?;
        match item.claim.replace(Claim { sequence: item.sequence, until, overtaken_by: None }) {
            Some(old) => _ = self.deadlines.remove(&(old.until, item.since)),
            None => self.claimed.extend(self.ready.remove_entry(&item.since)),
        }
        self.deadlines.insert((until, item.since), ());
        Some(item)
    }

    /// Claims up to `count` keys, or as many as [`ClaimSize`] allows, and gives each to `deliver`.
    pub fn claim_batch(
        &mut self,
        count: usize,
        now: Millis,
        until: Millis,
        mut deliver: impl FnMut(&[u8], &Item),
    ) -> Vec<Name> {
        let mut size = ClaimSize::default();
        let fits = |name: &&Name| size.add(name.len(), self.items[*name].value_len());
        let names: Vec<_> = self.claimable(now).take(count).take_while(fits).cloned().collect();
        names.iter().for_each(|name| deliver(name, self.claim(name, until).expect("claimable")));
        names
    }

    /// Releases the claim with this sequence, even if it has run out.
    pub fn ack(&mut self, key: &[u8], sequence: Sequence) -> Ack {
        let Some(item) = self.items.get_mut(key) else { return Ack::Ignored };
        let Some(claim) = item.claim.take_if(|claim| claim.sequence == sequence) else {
            return Ack::Ignored;
        };
        self.deadlines.remove(&(claim.until, item.since));
        let name = self.claimed.remove(&item.since).expect("a claimed item is indexed");
        if let Some(since) = claim.overtaken_by {
            // To the back of the line, so that a hot key cannot starve the others. That place is
            // taken only in a queue that was loaded from damaged data.
            if !self.ready.contains_key(&since) && !self.claimed.contains_key(&since) {
                item.since = since;
            }
            self.ready.insert(item.since, name);
            return Ack::StillDirty;
        }
        let item = self.items.remove(key).expect("found above");
        self.bytes -= key.len() + item.value_len();
        Ack::Clean(item.value)
    }

    /// Adds a stored item, unless it could not have come from this queue.
    pub fn restore(&mut self, key: &[u8], record: &[u8], value: Option<&[u8]>) -> Option<()> {
        let item =
            Item::decode(record, value).filter(|item| item.sequence <= self.last_sequence)?;
        let taken = self.items.contains_key(key)
            || self.ready.contains_key(&item.since)
            || self.claimed.contains_key(&item.since);
        (!taken).then(|| self.insert(key.into(), item))
    }

    fn insert(&mut self, name: Name, item: Item) {
        self.bytes += name.len() + item.value_len();
        let index = if item.claim.is_some() { &mut self.claimed } else { &mut self.ready };
        index.insert(item.since, name.clone());
        self.deadlines.extend(item.claim.map(|claim| ((claim.until, item.since), ())));
        self.items.insert(name, item);
    }
}

impl Clone for Queue {
    /// Shares nothing, so that each copy's memory is its own.
    fn clone(&self) -> Self {
        let mut copy = Self { last_sequence: self.last_sequence, ..Self::default() };
        self.iter().for_each(|(key, item)| copy.insert(key.into(), item.clone()));
        copy
    }
}
