//! The callers of `INVALIDATETAG` that wait for the other primaries.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::host::{Blocked, BlockedId, Node, NodeId};
use crate::mark::Mark;
use crate::syntax::Invalidation;
use crate::tag::Message;
use crate::time::{Millis, SECOND};

/// How long a node counts as silent after the last call that it has not confirmed.
const SILENT_FOR: Millis = 5 * SECOND;

/// How messages name a node.
pub(super) fn hash(node: &NodeId) -> u64 {
    xxh3_64(node)
}

/// What the other primaries are asked to do.
pub(super) struct Request {
    pub id: u64,
    pub tag: Box<[u8]>,
    pub options: Invalidation,
    pub told: Vec<u64>,
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let Self { id, ref tag, options, ref told } = *self;
        Message::Invalidate { id, tag, options, told: told.clone() }.encode()
    }
}

pub(super) struct Pending {
    pub client: Box<dyn Blocked>,
    pub request: Request,
    pub unconfirmed: Vec<NodeId>,
    /// The nodes that have turned out to be replicas, each with its primary.
    pub replicas: Vec<(u64, u64)>,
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
    /// The calls for which a node could not write. The timer asks it again.
    pub(super) refused: Vec<(u64, NodeId)>,
    /// Nodes that have let a call time out, with when that is forgotten. Nobody waits for one,
    /// since a blocked caller holds up all who share its connection.
    silent: BTreeMap<NodeId, Millis>,
}

impl Callers {
    pub fn new(random: u64) -> Self {
        let (pending, ids, checked, refused, silent) = Default::default();
        Self { pending, ids, last_id: random >> 1, checked, refused, silent }
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn add(&mut self, pending: Pending) {
        self.ids.insert(pending.client.id(), pending.request.id);
        self.pending.insert(pending.request.id, pending);
    }

    pub(super) fn note_silent(&mut self, node: NodeId, now: Millis) {
        self.silent.insert(node, now + SILENT_FOR);
    }

    pub(super) fn note_heard(&mut self, node: &NodeId) {
        self.silent.remove(node);
    }

    /// One of these nodes that is silent, and now stays so for longer.
    pub(super) fn find_silent(&mut self, nodes: &[NodeId], now: Millis) -> Option<NodeId> {
        self.silent.retain(|_, until| *until > now);
        let node = *nodes.iter().find(|node| self.silent.contains_key(*node))?;
        self.note_silent(node, now);
        Some(node)
    }

    /// Returns a primary that it was waiting for.
    pub fn remove_client(&mut self, client: BlockedId) -> Option<NodeId> {
        self.pending.remove(&self.ids.remove(&client)?)?.unconfirmed.first().copied()
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Pending> {
        self.pending.remove(&id).inspect(|pending| _ = self.ids.remove(&pending.client.id()))
    }
}
