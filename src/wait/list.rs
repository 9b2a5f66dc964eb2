//! Who waits for which key, in what order, and when each should be looked at next.
//!
//! The waiters of a key form a line. Within a line, waiters that want the same thing share a lane:
//! once one of them has to wait on, so do all behind it, and they are not even visited. That keeps
//! handing a lock down a line of n waiters at O(n log n) in all. Only ordered maps are used, so no
//! operation ever pauses to rehash.

use std::collections::{BTreeMap, BTreeSet};

use crate::cache::DbKey;
use crate::time::{Millis, NEVER};

/// Increases with each waiter, so it also gives their order.
pub type WaiterId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Wants a fresh value, or the lock.
    Fresh,
    /// Wants any value, or the lock.
    Logical,
    /// Wants work from a queue.
    Claim,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Fresh, Self::Logical, Self::Claim];
}

struct Parked<W> {
    key: DbKey,
    lane: Lane,
    deadline: Millis,
    waiter: W,
}

struct Line {
    members: BTreeSet<(Lane, WaiterId)>,
    wake_at: Millis,
}

pub struct WaitList<W> {
    last_id: WaiterId,
    parked: BTreeMap<WaiterId, Parked<W>>,
    deadlines: BTreeSet<(Millis, WaiterId)>,
    lines: BTreeMap<DbKey, Line>,
    wakes: BTreeSet<(Millis, DbKey)>,
}

impl<W> Default for WaitList<W> {
    fn default() -> Self {
        Self::new()
    }
}

impl<W> WaitList<W> {
    pub const fn new() -> Self {
        Self {
            last_id: 0,
            parked: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            lines: BTreeMap::new(),
            wakes: BTreeSet::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.parked.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn len_of(&self, key: &DbKey) -> usize {
        self.lines.get(key).map_or(0, |line| line.members.len())
    }

    pub fn get(&self, id: WaiterId) -> Option<(&DbKey, &W)> {
        self.parked.get(&id).map(|parked| (&parked.key, &parked.waiter))
    }

    pub fn park(&mut self, key: DbKey, lane: Lane, deadline: Millis, waiter: W) -> WaiterId {
        self.last_id += 1;
        let id = self.last_id;
        let empty = || Line { members: BTreeSet::new(), wake_at: NEVER };
        self.lines.entry(key.clone()).or_insert_with(empty).members.insert((lane, id));
        self.deadlines.insert((deadline, id));
        self.parked.insert(id, Parked { key, lane, deadline, waiter });
        id
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<W> {
        let Parked { key, lane, deadline, waiter } = self.parked.remove(&id)?;
        self.deadlines.remove(&(deadline, id));
        let line = self.lines.get_mut(&key)?;
        line.members.remove(&(lane, id));
        if line.members.is_empty() {
            let wake_at = line.wake_at;
            self.lines.remove(&key);
            self.wakes.remove(&(wake_at, key));
        }
        Some(waiter)
    }

    /// The longest-waiting member of these lanes.
    pub fn oldest(&self, key: &DbKey, lanes: &[Lane]) -> Option<(WaiterId, Lane)> {
        let members = &self.lines.get(key)?.members;
        let head = |&lane: &Lane| members.range((lane, 0)..=(lane, WaiterId::MAX)).next();
        lanes.iter().filter_map(head).map(|&(lane, id)| (id, lane)).min()
    }

    /// Has the line looked at no later than `time`. Returns whether there is such a line.
    pub fn wake_by(&mut self, key: &DbKey, time: Millis) -> bool {
        let Some(line) = self.lines.get_mut(key) else { return false };
        if time < line.wake_at {
            self.wakes.remove(&(line.wake_at, key.clone()));
            self.wakes.insert((time, key.clone()));
            line.wake_at = time;
        }
        true
    }

    pub fn wake_all(&mut self, time: Millis) {
        self.lines.values_mut().for_each(|line| line.wake_at = time);
        self.wakes = self.lines.keys().map(|key| (time, key.clone())).collect();
    }

    /// Takes a line that is due. It is not due again until the next [`Self::wake_by`].
    pub fn take_due_line(&mut self, now: Millis) -> Option<DbKey> {
        self.wakes.first().filter(|(time, _)| *time <= now)?;
        let (_, key) = self.wakes.pop_first()?;
        self.lines.get_mut(&key)?.wake_at = NEVER;
        Some(key)
    }

    /// A waiter whose time is up.
    pub fn overdue(&self, now: Millis) -> Option<WaiterId> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, id)| id)
    }

    pub fn next_due(&self) -> Millis {
        let wake = self.wakes.first().map_or(NEVER, |(time, _)| *time);
        self.deadlines.first().map_or(wake, |(deadline, _)| wake.min(*deadline))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_served_oldest_first_across_lanes_and_leaves_nothing_behind() {
        let (mut list, key) = (WaitList::new(), DbKey::new(0, b"k"));
        let a = list.park(key.clone(), Lane::Logical, 300, 'a');
        let b = list.park(key.clone(), Lane::Fresh, 100, 'b');
        assert_eq!(list.oldest(&key, &Lane::ALL), Some((a, Lane::Logical)));
        assert_eq!(list.oldest(&key, &[Lane::Fresh]), Some((b, Lane::Fresh)));
        assert_eq!(list.oldest(&DbKey::new(1, b"k"), &Lane::ALL), None);

        list.wake_by(&key, 50);
        list.wake_by(&key, 70);
        assert_eq!((list.next_due(), list.take_due_line(49)), (50, None));
        assert_eq!(list.take_due_line(50), Some(key.clone()));
        assert_eq!((list.next_due(), list.overdue(99), list.overdue(100)), (100, None, Some(b)));

        list.wake_by(&key, 60);
        assert_eq!((list.remove(b), list.remove(a), list.remove(a)), (Some('b'), Some('a'), None));
        assert!(list.lines.is_empty());
        assert_eq!(list.next_due(), NEVER);
    }
}
