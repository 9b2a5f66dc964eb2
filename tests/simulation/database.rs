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

#[derive(Default)]
pub struct Database {
    pub last_commit: Version,
    pub primary: [Row; ROWS],
    replica: [Row; ROWS],
    /// The commits that the replica has yet to apply, in order, each with its earliest time.
    backlog: VecDeque<(Millis, usize, Row)>,
}

impl Database {
    pub fn commit(&mut self, row: usize, deleted: bool, replicated_at: Millis) -> Row {
        self.last_commit += 1;
        self.primary[row] = Row { version: self.last_commit, deleted };
        self.backlog.push_back((replicated_at, row, self.primary[row]));
        self.primary[row]
    }

    pub fn read_replica(&mut self, row: usize, now: Millis) -> Row {
        let arrived = self.backlog.iter().take_while(|(at, ..)| *at <= now).count();
        self.backlog.drain(..arrived).for_each(|(_, row, state)| self.replica[row] = state);
        self.replica[row]
    }
}
