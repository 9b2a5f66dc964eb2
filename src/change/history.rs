//! When each key or tag last changed, in one megabyte. A collision only costs a load: with 1,000
//! changes since a view began, one fill in a thousand is refused needlessly.

use std::collections::VecDeque;

use crate::cells::Cells;
use crate::stamp::Stamp;
use crate::time::{HOUR, Millis};

/// Past this many prefixes, the history begins after the oldest.
const MOST_PREFIXES: usize = 1024;
/// A longer prefix is cut, and so covers more names.
const LONGEST_PREFIX: usize = 256;

#[derive(Clone, Copy, Default)]
struct Changed {
    last: Stamp,
    /// How long before that the last change without `STALE` came, rounded down.
    since_deletion: u32,
    /// The shortest `STALE` window of the changes since then.
    window: u32,
}

#[derive(Default)]
pub struct History {
    cells: Cells<Changed, 65_536>,
    /// When all the names with a prefix last changed together, oldest first.
    prefixes: VecDeque<(Box<[u8]>, Stamp)>,
    /// Nothing is known of the time before. `None` while nobody has asked for the history.
    begins: Option<Stamp>,
}

impl History {
    #[inline]
    pub fn is_kept(&self) -> bool {
        self.begins.is_some()
    }

    /// Begins it, or begins it anew: everything counts as changed at this moment.
    pub fn begin(&mut self, now: Stamp) {
        self.begins = Some(now);
        self.prefixes.clear();
    }

    pub fn note_prefix(&mut self, prefix: &[u8], now: Stamp) {
        let prefix = &prefix[..prefix.len().min(LONGEST_PREFIX)];
        self.prefixes.retain(|(other, _)| !other.starts_with(prefix));
        if self.prefixes.len() == MOST_PREFIXES {
            self.begins = self.prefixes.pop_front().map(|(_, changed)| changed);
        }
        self.prefixes.push_back((prefix.into(), now));
    }

    /// Whether a prefix of `name` has changed after `view`.
    pub fn prefix_since(&self, name: &[u8], view: Stamp) -> bool {
        let mut later = self.prefixes.iter().rev().take_while(|&&(_, changed)| changed > view);
        later.any(|(prefix, _)| name.starts_with(prefix))
    }

    /// A `window` of zero deletes.
    pub fn note(&mut self, hash: u64, now: Stamp, window: Millis) {
        let narrow = |span: Millis| u32::try_from(span).unwrap_or(u32::MAX);
        self.cells.update(hash, |old| {
            let passed = now.time() - old.last.time() - 1;
            // No view is old enough to reach a change after its longest `LAG` and its longest lock.
            let is_past = old.last == Stamp(0) || passed > 3 * HOUR;
            let (since_deletion, shortest) = match window {
                0 => (0, u32::MAX),
                _ if is_past && old.last == Stamp(0) => (u32::MAX, narrow(window)),
                _ if is_past => (narrow(passed), narrow(window)),
                _ => (
                    old.since_deletion.saturating_add(narrow(passed.max(0))),
                    old.window.min(narrow(window)),
                ),
            };
            Changed { last: now, since_deletion, window: shortest }
        });
    }

    /// When a name last changed, at the latest, apart from its prefixes.
    pub fn last(&self, hash: u64) -> Stamp {
        let [first, second] = self.cells.get(hash).map(|cell| cell.last);
        first.min(second).max(self.begins.unwrap_or(Stamp::MAX))
    }

    /// The shortest `STALE` window of the changes after `view`, or zero for a deletion.
    pub fn since(&self, hash: u64, view: Stamp) -> Option<Millis> {
        if self.begins.is_none_or(|begins| begins > view) {
            return Some(0);
        }
        let [first, second] = self.cells.get(hash).map(|cell| {
            let was_deleted = cell.last.time() - Millis::from(cell.since_deletion) >= view.time();
            (cell.last > view).then_some(if was_deleted { 0 } else { cell.window.into() })
        });
        first.zip(second).map(|(first, second)| first.max(second))
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn a_view_is_judged_by_the_strictest_change_since_it_began() {
        let (mut history, at) = (History::default(), Stamp::before);
        assert_eq!(history.since(7, at(100)), Some(0));
        history.begin(at(100));
        assert_eq!([99, 100].map(|view| history.since(7, at(view))), [Some(0), None]);
        for (time, window) in [(200, 0), (300, 50), (400, 90)] {
            history.note(7, at(time), window);
        }
        let verdicts = [199, 210, 399, 401].map(|view| history.since(7, at(view)));
        assert_eq!(verdicts, [Some(0), Some(50), Some(50), None]);
    }

    #[test]
    fn a_prefix_that_is_cut_or_forgotten_still_counts_as_changed() {
        let (mut history, at) = (History::default(), Stamp::before);
        history.begin(at(100));
        history.note_prefix(&[b'a'; 1000], at(200));
        assert!(history.prefix_since(&[b'a'; 1000], at(199)));
        for n in 0..MOST_PREFIXES {
            assert_eq!(history.since(7, at(199)), None);
            history.note_prefix(format!("{n}:").as_bytes(), at(300));
        }
        assert_eq!(history.prefixes.len(), MOST_PREFIXES);
        assert_eq!([199, 201].map(|view| history.since(7, at(view))), [Some(0), None]);
    }

    #[test]
    fn at_ten_thousand_changes_a_second_few_views_of_100_ms_are_refused_needlessly() {
        let (mut history, hash) = (History::default(), |n: i64| xxh3_64(&n.to_le_bytes()));
        history.begin(Stamp(1));
        let refused = (2000..200_000).filter(|&n| {
            history.note(hash(n), Stamp::before(n / 10), 0);
            history.since(hash(-n), Stamp::before(n / 10 - 100)).is_some()
        });
        assert!(refused.count() < 400);
    }
}
