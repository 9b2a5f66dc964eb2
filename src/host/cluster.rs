//! The cluster's nodes, and messages between them.

use std::ffi::c_char;
use std::ptr;

use redis_module::raw;

use super::callback::under_lock;
use super::context::Ctx;
use super::ffi::OK;
use super::global::Global;
use super::setup::Setup;

const ID_LEN: usize = raw::REDISMODULE_NODE_ID_LEN as usize;
const MESSAGE_TYPE: u8 = 1;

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

    pub fn bytes(&self) -> &[u8] {
        &self.0[..ID_LEN]
    }

    fn raw(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// A node, as this one sees it.
#[derive(Clone, Copy)]
pub struct Node {
    pub id: NodeId,
    flags: u32,
}

impl Node {
    pub fn is_other_primary(&self) -> bool {
        self.flags & (raw::REDISMODULE_NODE_MASTER | raw::REDISMODULE_NODE_MYSELF)
            == raw::REDISMODULE_NODE_MASTER
    }

    /// Most primaries agree that it is down.
    pub fn has_failed(&self) -> bool {
        self.flags & raw::REDISMODULE_NODE_FAIL != 0
    }
}

impl Ctx<'_> {
    /// None outside a cluster.
    pub fn nodes(&self) -> Vec<Node> {
        let mut count = 0;
        // SAFETY: the list is null or has `count` ids, which are copied before it is freed.
        unsafe {
            let list = api!(RedisModule_GetClusterNodesList(self.raw, &mut count));
            if list.is_null() {
                return Vec::new();
            }
            let ids = (0..count).map(|index| NodeId::from_raw(*list.add(index)));
            let nodes = ids.map(|id| Node { id, flags: self.node_flags(&id) }).collect();
            api!(RedisModule_FreeClusterNodesList(list));
            nodes
        }
    }

    /// Returns false if there is no link to the node. A message that is sent may still be lost.
    pub fn send(&self, to: &NodeId, message: &[u8]) -> bool {
        let (bytes, len) = (message.as_ptr().cast(), message.len() as u32);
        // SAFETY: the id ends in a NUL, and the server copies the message.
        unsafe {
            api!(RedisModule_SendClusterMessage(self.raw, to.raw(), MESSAGE_TYPE, bytes, len)) == OK
        }
    }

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

type Receiver = fn(&mut Ctx, NodeId, &[u8]);

static RECEIVER: Global<Receiver> = Global::new(|_, _, _| {});

impl Setup<'_> {
    /// This cannot fail, and comes after all that can: the server would keep the receiver of a module
    /// that failed to load.
    pub fn cluster_messages(&mut self, receiver: Receiver) {
        RECEIVER.with(|current| *current = receiver);
        // SAFETY: the context is live. Outside a cluster this does nothing.
        unsafe {
            api!(RedisModule_RegisterClusterMessageReceiver(
                self.ctx.raw,
                MESSAGE_TYPE,
                Some(receive)
            ))
        };
    }
}

unsafe extern "C" fn receive(
    ctx: *mut raw::RedisModuleCtx,
    sender: *const c_char,
    _type: u8,
    message: *const u8,
    len: u32,
) {
    // SAFETY: the arguments are live for this call, which the server makes under its lock.
    unsafe {
        let (sender, message) =
            (NodeId::from_raw(sender), std::slice::from_raw_parts(message, len as usize));
        under_lock(|| {
            RECEIVER.with(|receiver| *receiver)(&mut Ctx::from_raw(ctx), sender, message)
        });
    }
}
