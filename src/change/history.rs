//! When each key or tag last changed, in one megabyte. A collision only costs a load: with 1,000
//! changes since a view began, one fill in a thousand is refused needlessly.

use crate::cells::Cells;
use crate::stamp::Stamp;
use crate::time::{HOUR, Millis};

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
