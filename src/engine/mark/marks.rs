//! What the engine keeps about marks.

use crate::host::NodeId;
use crate::mark::{ClusterMarks, NodeMarks};
use crate::time::Millis;

/// Times are on the monotonic clock.
pub struct Marks {
    pub own: NodeMarks,
    /// `None` stands for this node.
    pub cluster: ClusterMarks<Option<NodeId>>,
    /// Until then some other node may take this one's place. `NEVER` while a replica is connected.
    pub(super) replaceable_until: Millis,
    /// When the timer should next look at the replicas and ask the other primaries.
    pub(super) due: Millis,
}

impl Marks {
    pub fn new([own, cluster]: [u64; 2]) -> Self {
        let (own, cluster) = (NodeMarks::new(own), ClusterMarks::new(cluster));
        Self { own, cluster, replaceable_until: 0, due: 0 }
    }

    /// One may have connected, and be waiting for its snapshot.
    pub fn look_at_replicas(&mut self) {
        self.due = 0;
    }
}
