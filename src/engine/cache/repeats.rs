//! The server's one schedule of repeats.

use crate::cache::Schedule;
use crate::key::DbKey;

#[derive(Default)]
pub struct Repeats {
    pub schedule: Schedule,
    before_load: Schedule,
    /// While the schedule is being sent to replicas again: the last key sent, if any.
    pub(super) resent_to: Option<Option<DbKey>>,
}

impl Repeats {
    /// A load brings its own schedule. The old one is kept until the end, because a replica whose
    /// load fails may go on with its old keys.
    pub fn load_started(&mut self) {
        self.before_load = std::mem::take(&mut self.schedule);
    }

    pub fn load_ended(&mut self, succeeded: bool) {
        let old = std::mem::take(&mut self.before_load);
        if !succeeded {
            self.schedule = old;
        }
    }
}
