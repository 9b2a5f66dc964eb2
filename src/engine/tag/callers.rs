//! The callers of `INVALIDATETAG` that wait for the other primaries.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::host::{Blocked, BlockedId, Node, NodeId, Value};
use crate::time::Millis;

pub(super) struct Pending {
    pub client: Box<dyn Blocked>,
    pub unconfirmed: Vec<NodeId>,
    /// On the monotonic clock.
    pub deadline: Millis,
    /// The reply once all have confirmed.
    pub outcome: Result,
}

pub struct Callers {
    /// Ids ascend, and so do deadlines.
    pub(super) pending: BTreeMap<u64, Pending>,
    ids: BTreeMap<BlockedId, u64>,
    /// It starts at random, so that a confirmation from before a restart confirms nothing.
    last_id: u64,
    /// The nodes as they were when no primary that is out of reach owned a slot. Asking is slow, and
    /// such a node may stay for days.
    pub(super) checked: (Vec<Node>, usize),
}

impl Callers {
    pub fn new(random: u64) -> Self {
        let (pending, ids, checked) = Default::default();
        Self { pending, ids, last_id: random >> 1, checked }
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn add(&mut self, id: u64, pending: Pending) {
        self.ids.insert(pending.client.id(), id);
        self.pending.insert(id, pending);
    }

    /// Returns a primary that it was waiting for.
    pub fn remove_client(&mut self, client: BlockedId) -> Option<NodeId> {
        self.pending.remove(&self.ids.remove(&client)?)?.unconfirmed.first().copied()
    }

    pub(super) fn answer(&mut self, id: u64, error: Option<Error>) {
        if let Some(Pending { client, outcome, .. }) = self.pending.remove(&id) {
            self.ids.remove(&client.id());
            client.answer(Box::new(
                error.or(outcome.err()).map_or(Value::Simple(c"OK"), Value::Error),
            ));
        }
    }
}
