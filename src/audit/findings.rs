//! Rows that differed from their audits. A writer invalidates a little after its commit, so such a row
//! is only a suspect at first.

use std::collections::VecDeque;

use crate::key::DbKey;
use crate::observe::Name;
use crate::stamp::Stamp;
use crate::time::{Millis, SECOND};

/// How long a writer has to invalidate.
const GRACE: Millis = SECOND;
/// Suspects that would take more are let go.
const MOST_SUSPECT_BYTES: usize = 1 << 20;
const MOST_MISMATCHES: usize = 128;

pub struct Suspect {
    pub key: DbKey,
    /// What the history of changes knows the key and its tags by.
    pub hashes: Box<[u64]>,
    /// When the audit's token was granted.
    pub since: Stamp,
    pub found: Millis,
}

impl Suspect {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.name.len() + size_of_val(&*self.hashes)
    }
}

pub struct Mismatch {
    pub db: i32,
    pub key: Name,
    pub found: Millis,
}

#[derive(Default)]
pub struct Findings {
    suspects: VecDeque<Suspect>,
    suspect_bytes: usize,
    /// The latest first, and each key once, so that a hot key does not push the others out.
    mismatches: VecDeque<Mismatch>,
}

impl Findings {
    pub fn suspect(&mut self, suspect: Suspect) {
        if self.suspect_bytes + suspect.bytes() <= MOST_SUSPECT_BYTES {
            self.suspect_bytes += suspect.bytes();
            self.suspects.push_back(suspect);
        }
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    /// The next one whose writer has had its time.
    pub fn next_due(&mut self, now: Millis) -> Option<Suspect> {
        self.suspects.front().filter(|it| it.found + GRACE <= now)?;
        let suspect = self.suspects.pop_front()?;
        self.suspect_bytes -= suspect.bytes();
        Some(suspect)
    }

    pub fn add(&mut self, mismatch: Mismatch) {
        self.mismatches.retain(|it| (it.db, &it.key) != (mismatch.db, &mismatch.key));
        self.mismatches.truncate(MOST_MISMATCHES - 1);
        self.mismatches.push_front(mismatch);
    }

    pub fn mismatches(&self) -> impl Iterator<Item = &Mismatch> {
        self.mismatches.iter()
    }

    pub fn forget_mismatches(&mut self) {
        self.mismatches.clear();
    }
}
