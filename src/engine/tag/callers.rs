//! The callers of `INVALIDATETAG` that wait for the other primaries.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::host::{Blocked, BlockedId, Node, NodeId};
use crate::mark::Mark;
use crate::time::Millis;

pub(super) struct Pending {
    pub client: Box<dyn Blocked>,
    pub unconfirmed: Vec<NodeId>,
    /// On the monotonic clock.
    pub deadline: Millis,
    /// The reply once all have confirmed.
    pub outcome: Result,
    /// With `WITHMARK`: the marks so far, where `None` stands for this node.
    pub marks: Option<Vec<(Option<NodeId>, Mark)>>,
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

    pub(super) fn remove(&mut self, id: u64) -> Option<Pending> {
        self.pending.remove(&id).inspect(|pending| _ = self.ids.remove(&pending.client.id()))
    }
}
