//! Who waits for which key, in what order, and when each should be looked at next.
//!
//! The waiters of a key form a line. Within a line, waiters that want the same thing share a lane:
//! once one of them has to wait on, so do all behind it, and they are not even visited. That keeps
//! handing a lock down a line of n waiters at O(n log n) in all. Only ordered maps are used, so no
//! operation ever pauses to rehash.
//!
//! A line whose key is free to lock, but which a gate has turned away, stands in that gate's queue
//! as a whole, in the place of its oldest waiter.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::hand_over::HandOver;
use super::line::{Lane, Line, Place, WaiterId};
use crate::gate::{GateId, QueueView};
use crate::key::DbKey;
use crate::load::{Load, key_hash};
use crate::stamp::Stamp;
use crate::time::{Millis, NEVER, SECOND};

/// The module is not told when a missing key's slot leaves this node, nor when `RENAME`, `COPY`,
/// `MOVE` or `RESTORE` creates the key, so each line is visited at least this often.
const LONGEST_SLEEP: Millis = SECOND;

pub fn next_visit(wanted: Millis, now: Millis) -> Millis {
    wanted.clamp(now + 1, now + LONGEST_SLEEP)
}

struct Parked<W> {
    key: DbKey,
    place: Place,
    deadline: Millis,
    waiter: W,
}

#[derive(Default)]
struct GateQueue {
    lines: BTreeMap<WaiterId, DbKey>,
    callers: usize,
}

pub struct WaitList<W> {
    parked: BTreeMap<WaiterId, Parked<W>>,
    deadlines: BTreeSet<(Millis, WaiterId)>,
    lines: BTreeMap<DbKey, Line>,
    wakes: BTreeSet<(Millis, DbKey)>,
    queues: BTreeMap<GateId, GateQueue>,
}

impl<W> Default for WaitList<W> {
    fn default() -> Self {
        Self {
            parked: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            lines: BTreeMap::new(),
            wakes: BTreeSet::new(),
            queues: BTreeMap::new(),
        }
    }
}

impl<W> WaitList<W> {
    pub fn len(&self) -> usize {
        self.parked.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn len_of(&self, key: &DbKey) -> usize {
        self.lines.get(key).map_or(0, Line::len)
    }

    /// The length of the line of a load's key, of whose name the load may keep only the start.
    pub fn waiting_for(&self, load: &Load) -> usize {
        const MOST_ALIKE: usize = 1000;
        let lines = self.lines.range(DbKey::new(load.db, &load.key)..).take(MOST_ALIKE);
        let mut alike = lines.take_while(|(key, _)| key.name.starts_with(&load.key));
        let own = alike.find(|(key, _)| key_hash(key.db, &key.name) == load.key_hash);
        own.map_or(0, |(_, line)| line.len())
    }

    pub fn get(&self, id: WaiterId) -> Option<(&DbKey, &W)> {
        self.parked.get(&id).map(|parked| (&parked.key, &parked.waiter))
    }

    pub fn park(&mut self, place: Place, key: DbKey, deadline: Millis, waiter: W) {
        let line = self.lines.entry(key.clone()).or_default();
        if line.len() == 0 {
            line.wake_at = NEVER;
        }
        line.add(place);
        if let Some((gate, _)) = line.queued {
            self.queues.entry(gate).or_default().callers += 1;
        }
        self.deadlines.insert((deadline, place.id));
        self.parked.insert(place.id, Parked { key, place, deadline, waiter });
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<W> {
        let Parked { key, place, deadline, waiter } = self.parked.remove(&id)?;
        self.deadlines.remove(&(deadline, id));
        let line = self.lines.get_mut(&key)?;
        line.remove(place);
        if let Some((gate, _)) = line.queued {
            self.queues.entry(gate).or_default().callers -= 1;
        }
        if line.len() == 0 {
            let wake_at = line.wake_at;
            self.queue_at(&key, None);
            self.lines.remove(&key);
            self.wakes.remove(&(wake_at, key));
        }
        Some(waiter)
    }

    /// The member of these lanes to try next.
    pub fn next(&self, key: &DbKey, lanes: &[Lane]) -> Option<(WaiterId, Lane)> {
        self.lines.get(key)?.next(lanes)
    }

    /// The longest-waiting member of these lanes.
    pub fn oldest(&self, key: &DbKey, lanes: &[Lane]) -> Option<(WaiterId, Lane)> {
        self.lines.get(key)?.oldest(lanes)
    }

    /// Puts a line into a gate's queue, or moves it to its present place there, or takes it out.
    pub fn queue_at(&mut self, key: &DbKey, gate: Option<GateId>) {
        let Some(line) = self.lines.get_mut(key) else { return };
        let place = gate.zip(line.oldest(&Lane::ALL).map(|(oldest, _)| oldest));
        if place == line.queued {
            return;
        }
        if let Some((gate, place)) = std::mem::replace(&mut line.queued, place) {
            let queue = self.queues.entry(gate).or_default();
            queue.lines.remove(&place);
            queue.callers -= line.len();
            if queue.lines.is_empty() {
                self.queues.remove(&gate);
            }
        }
        if let Some((gate, place)) = place {
            let queue = self.queues.entry(gate).or_default();
            queue.lines.insert(place, key.clone());
            queue.callers += line.len();
        }
    }

    fn is_queued(&self, key: &DbKey) -> bool {
        self.lines.get(key).is_some_and(|line| line.queued.is_some())
    }

    /// Whether a free lock of this key is about to go to a waiter, as no gate holds its line back.
    pub fn is_lock_owed(&self, key: &DbKey) -> bool {
        self.oldest(key, &Lane::READERS).is_some() && !self.is_queued(key)
    }

    /// The line that a gate will have an answer for first, and when, given each gate's next turn.
    pub fn next_in_queue(&self, mut turn: impl FnMut(GateId) -> Millis) -> Option<(Millis, DbKey)> {
        let turns = self.queue_heads().map(|(gate, key)| (turn(gate), key));
        turns.min_by_key(|(turn, _)| *turn).map(|(turn, key)| (turn, key.clone()))
    }

    /// Makes the line behind this one in its gate's queue due.
    pub fn wake_next_in_queue(&mut self, key: &DbKey) {
        let queued = self.lines.get(key).and_then(|line| line.queued);
        let next = queued.and_then(|(gate, place)| {
            self.queues.get(&gate)?.lines.range(Stamp(place.0 + 1)..).next()
        });
        if let Some(key) = next.map(|(_, key)| key.clone()) {
            self.wake_by(&key, 0);
        }
    }

    /// Each gate that has a queue, with the line at its head.
    pub fn queue_heads(&self) -> impl Iterator<Item = (GateId, &DbKey)> {
        self.queues.iter().filter_map(|(gate, queue)| Some((*gate, queue.lines.values().next()?)))
    }

    /// A gate's queue, as the oldest waiter of a `line` finds it, or as a newcomer does.
    pub fn queue_view(&self, gate: GateId, line: Option<&DbKey>) -> QueueView {
        let Some(queue) = self.queues.get(&gate) else { return QueueView::default() };
        let own = line.and_then(|key| self.lines.get(key));
        let oldest =
            own.and_then(|line| line.oldest(&Lane::ALL)).map_or(WaiterId::MAX, |(id, _)| id);
        QueueView {
            callers: queue.callers,
            others_first: queue.lines.range(..oldest).any(|(_, other)| Some(other) != line),
            joined: own.and_then(|line| line.queued).is_some_and(|(at, _)| at == gate),
        }
    }

    /// Notes a load that has begun for a key, which all present waiters can use.
    pub fn follow(&mut self, key: &DbKey, load: impl FnOnce() -> Rc<Load>) {
        if let Some(line) = self.lines.get_mut(key)
            && let Some((oldest, _)) = line.oldest(&Lane::READERS)
        {
            line.hand_overs.follow(oldest, load);
        }
    }

    /// The loads whose fill would serve the oldest waiter of a `line`.
    pub fn owed_to(&self, line: Option<&DbKey>) -> impl Iterator<Item = &Rc<Load>> {
        let line = line.and_then(|key| self.lines.get(key));
        let oldest = line.and_then(|line| line.oldest(&Lane::READERS));
        line.zip(oldest).into_iter().flat_map(|(line, (id, _))| line.hand_overs.loads_for(id))
    }

    pub fn forget(&mut self, key: &DbKey, load: &Rc<Load>) {
        if let Some(line) = self.lines.get_mut(key) {
            line.hand_overs.forget(load);
        }
    }

    /// Keeps a fill's value, or `None` for no row, for the waiters whose views are older than its own.
    pub fn hand_over(&mut self, key: &DbKey, view: Stamp, value: Option<&[u8]>) {
        if let Some(line) = self.lines.get_mut(key).filter(|line| view > line.least_need()) {
            line.hand_overs.offer(view, value);
        }
    }

    pub fn handed_to(&self, id: WaiterId) -> Option<HandOver> {
        let Parked { key, place, .. } = self.parked.get(&id)?;
        self.lines.get(key)?.hand_overs.value_for(place.needs()).cloned()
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

    pub fn newest(&self) -> Option<WaiterId> {
        self.parked.last_key_value().map(|(id, _)| *id)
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

    fn park(list: &mut WaitList<u64>, id: u64, key: &DbKey, lane: Lane, until: Millis) -> WaiterId {
        list.park(Place { id: Stamp(id), lane, view: None }, key.clone(), until, id);
        Stamp(id)
    }

    #[test]
    fn a_line_is_served_oldest_first_across_lanes_and_leaves_nothing_behind() {
        let (mut list, key) = (WaitList::default(), DbKey::new(0, b"k"));
        let a = park(&mut list, 1, &key, Lane::Logical, 300);
        let b = park(&mut list, 2, &key, Lane::Fresh, 100);
        assert_eq!(list.oldest(&key, &Lane::ALL), Some((a, Lane::Logical)));
        assert_eq!(list.oldest(&key, &[Lane::Fresh]), Some((b, Lane::Fresh)));
        assert_eq!(list.oldest(&DbKey::new(1, b"k"), &Lane::ALL), None);

        list.wake_by(&key, 50);
        list.wake_by(&key, 70);
        assert_eq!((list.next_due(), list.take_due_line(49)), (50, None));
        assert_eq!(list.take_due_line(50), Some(key.clone()));
        assert_eq!((list.next_due(), list.overdue(99), list.overdue(100)), (100, None, Some(b)));

        list.wake_by(&key, 60);
        assert_eq!((list.remove(b), list.remove(a), list.remove(a)), (Some(2), Some(1), None));
        assert!(list.lines.is_empty());
        assert_eq!(list.next_due(), NEVER);
    }

    #[test]
    fn a_gates_queue_counts_callers_and_admits_the_oldest_line_first() {
        let (mut list, [a, b]) =
            (WaitList::default(), [b"a", b"b"].map(|name| DbKey::new(0, name)));
        let ids = [(1, &a), (2, &b), (3, &a)]
            .map(|(id, key)| park(&mut list, id, key, Lane::Fresh, NEVER));
        list.queue_at(&b, Some(7));
        let view = |list: &WaitList<u64>, key| {
            let QueueView { callers, others_first, joined } = list.queue_view(7, key);
            (callers, others_first, joined)
        };
        assert_eq!(
            (view(&list, Some(&a)), view(&list, None)),
            ((1, false, false), (1, true, false))
        );
        list.queue_at(&a, Some(7));
        assert_eq!(
            (view(&list, Some(&a)), view(&list, Some(&b))),
            ((3, false, true), (3, true, true))
        );

        list.remove(ids[0]);
        assert_eq!(view(&list, Some(&a)), (2, true, true), "its next waiter came after b's");
        list.queue_at(&a, Some(7));
        assert_eq!(list.queue_heads().collect::<Vec<_>>(), [(7, &b)]);
        ids.into_iter().for_each(|id| _ = list.remove(id));
        assert!(list.queues.is_empty());
    }

    #[test]
    fn a_fill_goes_only_to_those_parked_before_its_token_was_granted() {
        let (mut list, key) = (WaitList::default(), DbKey::new(0, b"k"));
        let [before, after] = [1, 3].map(|id| park(&mut list, id, &key, Lane::Fresh, NEVER));
        list.hand_over(&key, Stamp(2), Some(b"row"));
        assert_eq!(list.handed_to(before), Some(Some(b"row"[..].into())));
        assert_eq!(list.handed_to(after), None);
    }
}
