//! The marks of tags in a cluster, each of which stands for a mark on every primary.
//!
//! Their origin is never replicated, as no replica knows what the other primaries hold. It changes
//! when one of those has lost a write, which makes all of its marks lost.

use std::collections::BTreeMap;

use super::name::{Mark, Safety};

/// What is not yet known to be safe on one primary. Only the oldest and the newest are kept.
struct Unsettled {
    /// The first of our numbers that is among it.
    from: u64,
    /// The mark that it is being asked about.
    asked: Mark,
    /// Its newest mark, and the first of our numbers that came after `asked`.
    next: Option<(Mark, u64)>,
}

pub struct ClusterMarks<Node> {
    last: Mark,
    unsettled: BTreeMap<Node, Unsettled>,
}

impl<Node: Ord + Copy> ClusterMarks<Node> {
    pub fn new(origin: u64) -> Self {
        Self { last: Mark { origin, number: 0 }, unsettled: BTreeMap::new() }
    }

    pub fn lose_all(&mut self) {
        *self = Self::new(self.last.origin.wrapping_add(1));
    }

    /// One mark for those of the primaries that gave any.
    pub fn issue(&mut self, marks: &[(Node, Mark)]) -> Option<Mark> {
        let has_restarted = |(node, mark): &(Node, Mark)| {
            self.unsettled.get(node).is_some_and(|it| it.asked.origin != mark.origin)
        };
        if marks.iter().any(has_restarted) {
            self.lose_all();
        }
        self.last.number += 1;
        let from = self.last.number;
        for &(node, mark) in marks {
            let Some(known) = self.unsettled.get_mut(&node) else {
                self.unsettled.insert(node, Unsettled { from, asked: mark, next: None });
                continue;
            };
            let (newest, _) = known.next.get_or_insert((mark, from));
            newest.number = newest.number.max(mark.number);
        }
        (!marks.is_empty()).then_some(self.last)
    }

    pub fn questions(&self) -> Vec<(Node, Mark)> {
        self.unsettled.iter().map(|(node, it)| (*node, it.asked)).collect()
    }

    pub fn answered(&mut self, node: Node, mark: Mark, safety: Safety) {
        let Some(known) = self.unsettled.get_mut(&node).filter(|it| it.asked == mark) else {
            return;
        };
        match (safety, known.next) {
            (Safety::Pending, _) => {}
            (Safety::Lost, _) => self.lose_all(),
            (Safety::Safe, Some((asked, from))) => *known = Unsettled { from, asked, next: None },
            (Safety::Safe, None) => _ = self.unsettled.remove(&node),
        }
    }

    /// `None` for a mark that is not one of these.
    pub fn safety(&self, mark: Mark) -> Option<Safety> {
        let is_pending = self.unsettled.values().any(|it| it.from <= mark.number);
        (mark.origin == self.last.origin && mark.number <= self.last.number)
            .then_some(if is_pending { Safety::Pending } else { Safety::Safe })
    }
}
