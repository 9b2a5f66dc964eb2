//! The database behind the cache, and its lagging replica.

use std::collections::VecDeque;

use cacheguard::cache::Version;
use cacheguard::time::Millis;

use crate::keys::ROWS;

#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    /// The number of the commit that last changed it.
    pub version: Version,
    pub deleted: bool,
}

/// The rows as they were at one time.
#[derive(Clone, Copy, Default)]
pub struct View {
    pub rows: [Row; ROWS],
    pub last_commit: Version,
    /// It shows every commit from before this millisecond.
    pub began: Millis,
}

#[derive(Default)]
pub struct Database {
    primary: View,
    replica: View,
    /// The commits that the replica has yet to apply, in order, each with its time and its delay.
    backlog: VecDeque<(Millis, Millis, usize, Row)>,
}

impl View {
    fn apply(&mut self, row: usize, state: Row) {
        (self.rows[row], self.last_commit) = (state, state.version);
    }
}

impl Database {
    pub fn commit(&mut self, row: usize, deleted: bool, now: Millis, delay: Millis) -> Row {
        let state = Row { version: self.primary.last_commit + 1, deleted };
        self.primary.apply(row, state);
        self.backlog.push_back((now, delay, row, state));
        state
    }

    pub fn primary(&self, now: Millis) -> View {
        View { began: now, ..self.primary }
    }

    pub fn replica(&mut self, now: Millis) -> View {
        let arrived = self.backlog.iter().take_while(|(at, delay, ..)| at + delay <= now).count();
        self.backlog.drain(..arrived).for_each(|(.., row, state)| self.replica.apply(row, state));
        View { began: self.backlog.front().map_or(now, |(at, ..)| *at), ..self.replica }
    }
}
