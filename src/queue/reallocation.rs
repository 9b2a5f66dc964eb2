//! Gives a queue's memory new places, for active defragmentation.
//!
//! The server moves a block through its owner's pointer, and neither a B-tree's nodes nor a shared
//! key has one to offer. They can be allocated again, though: taking a run of neighbours out of a
//! tree frees their nodes, and putting them back allocates new ones.

use std::collections::BTreeMap;

use super::item::Sequence;
use super::state::{Name, Queue};
use crate::time::Millis;

/// Enough to empty whole subtrees, in a fraction of a millisecond.
const RUN: usize = 256;
/// A longer key has pages of its own in jemalloc, and fragments nothing.
const LONGEST_COPIED_KEY: usize = 16 << 10;

/// The tree that a pass has reached, and the first key in it that is still to do. The queue may
/// change between steps.
#[derive(Debug)]
pub enum Reallocation {
    Items(Name),
    Ready(Sequence),
    Claimed(Sequence),
    Deadlines((Millis, Sequence)),
}

impl Default for Reallocation {
    fn default() -> Self {
        Self::Items(Name::default())
    }
}

impl Reallocation {
    /// Does one run, and offers its values to `relocate`. Returns `None` at the end of the pass.
    pub fn step(self, queue: &mut Queue, mut relocate: impl FnMut(&mut Box<[u8]>)) -> Option<Self> {
        let Queue { items, ready, claimed, deadlines, .. } = queue;
        match self {
            Self::Items(from) => reinsert(items, &from, |name, item| {
                item.value.iter_mut().for_each(&mut relocate);
                if name.len() <= LONGEST_COPIED_KEY {
                    *name = Name::from(&**name);
                    let index = if item.claim.is_some() { &mut *claimed } else { &mut *ready };
                    index.insert(item.since, name.clone());
                }
            })
            .map(Self::Items)
            .or(Some(Self::Ready(0))),
            Self::Ready(from) => {
                reinsert(ready, &from, |_, _| ()).map(Self::Ready).or(Some(Self::Claimed(0)))
            }
            Self::Claimed(from) => reinsert(claimed, &from, |_, _| ())
                .map(Self::Claimed)
                .or(Some(Self::Deadlines((0, 0)))),
            Self::Deadlines(from) => reinsert(deadlines, &from, |_, ()| ()).map(Self::Deadlines),
        }
    }
}

/// Takes a run out of `tree` and puts it back through `visit`. Returns the key after it.
fn reinsert<K: Ord + Clone, V>(
    tree: &mut BTreeMap<K, V>,
    from: &K,
    mut visit: impl FnMut(&mut K, &mut V),
) -> Option<K> {
    let mut keys = tree.range(from..).map(|(key, _)| key.clone());
    let (keys, next) = (keys.by_ref().take(RUN).collect::<Vec<_>>(), keys.next());
    let run: Vec<_> = keys.into_iter().filter_map(|key| tree.remove_entry(&key)).collect();
    for (mut key, mut value) in run {
        visit(&mut key, &mut value);
        tree.insert(key, value);
    }
    next
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_pass_visits_every_value_once_and_changes_nothing() {
        let mut queue = Queue::default();
        for sequence in 1..=1000_i64 {
            queue.write(&sequence.to_le_bytes(), Some(b"value"), sequence);
        }
        queue.claim_batch(600, 0, 10, |_, _| ());
        let before = queue.clone();
        let (mut pass, mut visited) = (Some(Reallocation::default()), 0);
        while let Some(position) = pass {
            pass = position.step(&mut queue, |_| visited += 1);
        }
        assert_eq!((visited, &queue), (1000, &before));
        assert!(queue.items.keys().all(|name| Arc::strong_count(name) == 2), "a key is held twice");
    }
}
