//! What the engine keeps about changes.

use std::collections::BTreeMap;

use crate::change::{History, OpenChanges};
use crate::key::DbKey;
use crate::stamp::Stamp;

#[derive(Default)]
pub struct Changes {
    pub history: History,
    pub open: OpenChanges,
    /// When a coarse change last closed, for each name. It has no key in which to void the tokens.
    pub(super) coarse_closed: BTreeMap<[u8; 2], Stamp>,
    before_load: OpenChanges,
    /// While the open changes are being sent again: the last key sent, if any.
    pub(super) resent_to: Option<Option<DbKey>>,
}

impl Changes {
    /// As for repeats, a load brings its own, and one that fails leaves the old ones.
    pub fn load_started(&mut self) {
        self.before_load = std::mem::take(&mut self.open);
    }

    pub fn load_ended(&mut self, succeeded: bool) {
        let old = std::mem::take(&mut self.before_load);
        if !succeeded {
            self.open = old;
        }
    }
}
