//! The cluster's nodes.

use std::ffi::c_char;
use std::ptr;

use redis_module::raw;

use super::context::Ctx;

const ID_LEN: usize = raw::REDISMODULE_NODE_ID_LEN as usize;

/// The server gives ids without a final NUL, and some versions measure them with `strlen`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId([u8; ID_LEN + 1]);

impl NodeId {
    /// # Safety
    /// `id` points to a node's id.
    unsafe fn from_raw(id: *const c_char) -> Self {
        let mut copy = [0; ID_LEN + 1];
        // SAFETY: guaranteed by the caller.
        unsafe { id.cast::<u8>().copy_to(copy.as_mut_ptr(), ID_LEN) };
        Self(copy)
    }

    fn raw(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

impl Ctx<'_> {
    /// Unlike the context's flag, this is also true of a cluster replica that has just started and
    /// not yet turned to its primary.
    pub fn is_replica(&self) -> bool {
        let is_replica = |id| self.node_flags(&id) & raw::REDISMODULE_NODE_SLAVE != 0;
        self.flags().replica() || self.own_id().is_some_and(is_replica)
    }

    fn own_id(&self) -> Option<NodeId> {
        // SAFETY: the id is null outside a cluster.
        unsafe {
            let id = api!(RedisModule_GetMyClusterID());
            (!id.is_null()).then(|| NodeId::from_raw(id))
        }
    }

    /// Zero for an unknown node. Only a cluster has ids to ask about.
    fn node_flags(&self, id: &NodeId) -> u32 {
        let (none, mut flags) = (ptr::null_mut(), 0);
        // SAFETY: the id ends in a NUL, and the outputs that are not wanted may be null.
        unsafe {
            api!(RedisModule_GetClusterNodeInfo(
                self.raw,
                id.raw(),
                none,
                none,
                none.cast(),
                &mut flags
            ))
        };
        flags.cast_unsigned()
    }
}
