//! The waiters of one key, and whose turn it is.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::hand_over::HandOvers;
use crate::gate::GateId;
use crate::stamp::Stamp;
use crate::time::Millis;

/// The moment at which it came, among the stamps of the loads.
pub type WaiterId = Stamp;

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
    pub const READERS: [Self; 2] = [Self::Fresh, Self::Logical];
    pub const ALL: [Self; 3] = [Self::Fresh, Self::Logical, Self::Claim];
}

#[derive(Clone, Copy)]
pub struct Place {
    pub id: WaiterId,
    pub lane: Lane,
    /// When its view of the database began, if that was before it came.
    pub view: Option<Stamp>,
}

impl Place {
    /// A fill whose view began after this is as new as a row of its own.
    pub(super) fn needs(self) -> Stamp {
        self.view.unwrap_or(self.id)
    }

    /// The newest view comes first, as its row serves the rest. With no `LAG`, it has yet to begin.
    fn turn(self) -> (Lane, Reverse<Stamp>, WaiterId) {
        (self.lane, Reverse(self.view.unwrap_or(Stamp::MAX)), self.id)
    }
}

#[derive(Default)]
pub(super) struct Line {
    by_age: BTreeSet<(Lane, WaiterId)>,
    by_turn: BTreeSet<(Lane, Reverse<Stamp>, WaiterId)>,
    /// Only the readers.
    by_need: BTreeSet<(Stamp, WaiterId, Lane)>,
    pub wake_at: Millis,
    /// The gate at which it queues, and its place there.
    pub queued: Option<(GateId, WaiterId)>,
    pub hand_overs: HandOvers,
}

impl Line {
    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    pub fn add(&mut self, place: Place) {
        self.by_age.insert((place.lane, place.id));
        self.by_turn.insert(place.turn());
        self.by_need.extend((place.lane != Lane::Claim).then_some((
            place.needs(),
            place.id,
            place.lane,
        )));
    }

    pub fn remove(&mut self, place: Place) {
        self.by_age.remove(&(place.lane, place.id));
        self.by_turn.remove(&place.turn());
        self.by_need.remove(&(place.needs(), place.id, place.lane));
        self.hand_overs.drop_fill_unless_after(self.least_need());
    }

    pub fn oldest(&self, lanes: &[Lane]) -> Option<(WaiterId, Lane)> {
        let head = |&lane: &Lane| self.by_age.range((lane, Stamp(0))..=(lane, Stamp::MAX)).next();
        lanes.iter().filter_map(head).map(|&(lane, id)| (id, lane)).min()
    }

    /// What the reader that is easiest to serve needs.
    pub fn least_need(&self) -> Stamp {
        self.by_need.first().map_or(Stamp::MAX, |(needs, ..)| *needs)
    }

    /// A waiter that has been handed a fill, or else the one of these lanes whose turn it is.
    pub fn next(&self, lanes: &[Lane]) -> Option<(WaiterId, Lane)> {
        if let Some(&(needs, id, lane)) = self.by_need.first()
            && self.hand_overs.value_for(needs).is_some()
        {
            return Some((id, lane));
        }
        let head = |&lane: &Lane| {
            self.by_turn
                .range((lane, Reverse(Stamp::MAX), Stamp(0))..)
                .next()
                .filter(|it| it.0 == lane)
        };
        lanes
            .iter()
            .filter_map(head)
            .min_by_key(|(_, view, id)| (view, id))
            .map(|&(lane, _, id)| (id, lane))
    }
}
