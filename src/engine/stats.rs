//! The counters of `INFO cache`.

use std::cell::Cell;

use crate::cache::Status;

macro_rules! stats {
    ($($stat:ident $name:literal),* $(,)?) => {
        #[derive(Clone, Copy)]
        pub enum Stat {
            $($stat,)*
            /// Waits of readers that ended in `busy`. `WaitTimeouts` also counts idle workers.
            ReadTimeouts,
            /// Attempts to claim, even from an empty queue.
            Claims,
        }
        const NAMES: &[&str] = &[$($name),*];
    };
}

stats! {
    LocksGranted "locks_granted", LocksRunOut "locks_run_out",
    FillsAccepted "fills_accepted", FillsLate "fills_late", FillsOutdated "fills_outdated",
    FillsRefused "fills_refused", WritesOverLock "writes_over_lock",
    FillsLagging "fills_lagging", FillsInChange "fills_in_change",
    ChangesTimedOut "changes_timed_out", ChangesCoarse "changes_coarse", FloorsLost "floors_lost",
    Waits "waits", WaitsRefused "waits_refused", WaitTimeouts "wait_timeouts",
    HandedOver "handed_over", RepeatsFired "repeats_fired",
    TagInvalidations "tag_invalidations", TagSwept "tag_swept",
    WbWrites "wb_writes", WbClaimed "wb_claimed", WbCleaned "wb_cleaned", WbEvicted "wb_evicted",
    GuardRejected "guard_rejected", GuardPassed "guard_passed", GuardOpen "guard_open",
    Audited "audited", Mismatched "mismatched",
}

#[derive(Default)]
pub struct Stats {
    answers: [Cell<u64>; Status::ALL.len()],
    others: [Cell<u64>; Stat::Claims as usize + 1],
}

impl Stats {
    #[inline(always)]
    pub fn answered(&self, status: Status) {
        self.answers[status as usize].update(|count| count.wrapping_add(1));
    }

    #[inline]
    pub fn add(&self, stat: Stat, amount: usize) {
        self.others[stat as usize].update(|count| count.wrapping_add(amount as u64));
    }

    pub fn get(&self, stat: Stat) -> u64 {
        self.others[stat as usize].get()
    }

    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let names = Status::ALL.into_iter().map(Status::name).chain(NAMES.iter().copied());
        names.zip(self.answers.iter().chain(&self.others).map(Cell::get))
    }
}
