//! The cluster's nodes, and messages between them.

use std::ffi::{CString, c_char};
use std::ptr;

use redis_module::raw;

use super::context::Ctx;
use super::enter::enter;
use super::ffi::{OK, detached};
use super::setup::Setup;
use crate::host::{Module, Node, NodeId};

/// The server tells modules' messages apart by their type and by an id that is zero for every
/// module whose name is not nine characters long. So this is a type that no other is likely to pick.
const MESSAGE_TYPE: u8 = 199;

/// The server gives ids without a final NUL, and some versions measure them with `strlen`.
fn terminated(id: &NodeId) -> CString {
    CString::new(id).unwrap_or_default()
}

pub(super) fn nodes() -> (Vec<Node>, usize) {
    let mut count = 0;
    // SAFETY: the list is null or has `count` ids, which are copied before it is freed.
    unsafe {
        let list = api!(RedisModule_GetClusterNodesList(detached(), &mut count));
        if list.is_null() {
            return (Vec::new(), 0);
        }
        let own_primary = own_id().map(|id| flags_and_primary(&id).1);
        let nodes = (0..count).map(|index| node(*(*list.add(index)).cast(), own_primary)).collect();
        api!(RedisModule_FreeClusterNodesList(list));
        (nodes, api!(RedisModule_GetClusterSize()).saturating_sub(count))
    }
}

fn node(id: NodeId, own_primary: Option<NodeId>) -> Node {
    let (flags, _) = flags_and_primary(&id);
    let role = flags & (raw::REDISMODULE_NODE_MASTER | raw::REDISMODULE_NODE_MYSELF);
    Node {
        id,
        is_other_primary: role == raw::REDISMODULE_NODE_MASTER,
        is_own_primary: own_primary == Some(id),
        has_failed: flags & raw::REDISMODULE_NODE_FAIL != 0,
    }
}

pub(super) fn is_replica() -> bool {
    own_id().is_some_and(|id| flags_and_primary(&id).0 & raw::REDISMODULE_NODE_SLAVE != 0)
}

fn own_id() -> Option<NodeId> {
    // SAFETY: the id is null outside a cluster.
    unsafe { api!(RedisModule_GetMyClusterID()).cast::<NodeId>().as_ref().copied() }
}

/// Zeros for an unknown node, or for no primary. Only a cluster has ids to ask about.
fn flags_and_primary(id: &NodeId) -> (u32, NodeId) {
    let (id, none, mut flags, mut primary) = (terminated(id), ptr::null_mut(), 0, [0; 40]);
    // SAFETY: the outputs that are not wanted may be null, and the primary's id takes 40 bytes.
    unsafe {
        let (id, primary) = (id.as_ptr(), primary.as_mut_ptr().cast());
        api!(RedisModule_GetClusterNodeInfo(detached(), id, none, primary, none.cast(), &mut flags))
    };
    (flags.cast_unsigned(), primary)
}

pub(super) fn send(to: &NodeId, message: &[u8]) -> bool {
    let (to, bytes, len) = (terminated(to), message.as_ptr().cast(), message.len() as u32);
    // SAFETY: the server copies the message.
    unsafe {
        api!(RedisModule_SendClusterMessage(detached(), to.as_ptr(), MESSAGE_TYPE, bytes, len))
            == OK
    }
}

impl<M: Module> Setup<M> {
    pub(super) fn receive_messages(&mut self) {
        let receiver: raw::RedisModuleClusterMessageReceiver = Some(receive::<M>);
        // SAFETY: the context is live. Outside a cluster this does nothing.
        unsafe {
            api!(RedisModule_RegisterClusterMessageReceiver(self.ctx, MESSAGE_TYPE, receiver))
        };
    }
}

unsafe extern "C" fn receive<M: Module>(
    ctx: *mut raw::RedisModuleCtx,
    sender: *const c_char,
    _type: u8,
    message: *const u8,
    len: u32,
) {
    // SAFETY: the arguments are live for this call, which the server makes under its lock.
    unsafe {
        let message = std::slice::from_raw_parts(message, len as usize);
        enter(|module: &M| module.on_message(&mut Ctx::new(ctx, ()), *sender.cast(), message));
    }
}
