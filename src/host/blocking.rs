//! Blocked clients.
//!
//! A client is blocked with no keys and no timeout of the server's: blocking on keys never wakes
//! for an absent key on Redis 7.0, and the server's timeout races with our own answer.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::call::Call;
use super::callback::under_lock;
use super::context::Ctx;
use super::ffi::OK;
use super::reply::{Progress, Reply, Value};
use crate::error::Error;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedId(usize);

/// The ways in which a client stops waiting by itself. Its [`Blocked`] must then be dropped.
pub trait BlockedClients {
    /// It disconnected, or the server has answered it with an error.
    fn left(id: BlockedId);
    /// `CLIENT UNBLOCK` asks for the reply that a timeout would give. `None` for an unknown client.
    fn interrupted(ctx: &mut Ctx, id: BlockedId) -> Option<Value>;
}

/// What to undo if a reply reaches nobody.
pub type Undo = Box<dyn FnOnce()>;

/// A blocked client. The server is owed one release for each, however the wait ends.
pub struct Blocked {
    handle: *mut RedisModuleBlockedClient,
    reply: Option<Box<PendingReply>>,
}

struct PendingReply {
    value: Value,
    if_undelivered: Option<Undo>,
}

impl Blocked {
    pub fn id(&self) -> BlockedId {
        BlockedId(self.handle.addr())
    }

    /// The reply goes out before the server next sleeps, unless the client is gone by then.
    pub fn answer(mut self, value: Value, if_undelivered: Option<Undo>) {
        self.reply = Some(Box::new(PendingReply { value, if_undelivered }));
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let reply = self.reply.take().map_or(ptr::null_mut(), Box::into_raw);
        // SAFETY: the handle is valid until this, its one release. The reply comes back in `free`.
        unsafe { api!(RedisModule_UnblockClient(self.handle, reply.cast())) };
    }
}

impl Call<'_> {
    /// Only a real connection is blocked. Redis 7.2 and Valkey crash when another module gives up a
    /// call that a module has blocked.
    pub fn may_block(&self) -> bool {
        self.flags().may_block() && self.user_of(self.client_id()).is_some()
    }

    /// Blocks the caller in place of a reply. Panics unless its flags say that it may block.
    pub fn block<B: BlockedClients>(&mut self) -> Blocked {
        let Reply { ctx, progress } = self.reply();
        assert!(self.flags().may_block() && progress.missing() == 1, "the caller can be blocked");
        assert!(!std::mem::replace(&mut self.has_blocked, true), "a caller is blocked once");
        progress.note(0);
        let deliver: raw::RedisModuleCmdFunc = Some(deliver::<B>);
        // SAFETY: the context is that of a command, which has not blocked its caller before.
        unsafe {
            let handle = api!(RedisModule_BlockClient(ctx, deliver, deliver, Some(free), 0));
            api!(RedisModule_SetDisconnectCallback(handle, Some(left::<B>)));
            Blocked { handle, reply: None }
        }
    }
}

/// Both the reply and the timeout callback: there is a reply unless `CLIENT UNBLOCK` came first.
unsafe extern "C" fn deliver<B: BlockedClients>(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let out = Reply { ctx, progress: &Progress::new() };
    // SAFETY: the context is live, under the server's lock, and its private data is null or the reply.
    unsafe {
        under_lock(|| {
            let pending = api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<PendingReply>();
            let id = BlockedId(api!(RedisModule_GetBlockedClientHandle(ctx)).addr());
            if let Some(pending) = pending.as_mut() {
                out.value(&pending.value);
                pending.if_undelivered = None;
            } else if let Some(value) = B::interrupted(&mut Ctx::from_raw(ctx), id) {
                out.value(&value);
            }
        });
    }
    if out.progress.missing() > 0 {
        out.finish_with(&Error::internal());
    }
    OK
}

unsafe extern "C" fn free(_: *mut RedisModuleCtx, reply: *mut c_void) {
    // SAFETY: the server gives back each reply once, under its lock, and never a null one.
    unsafe {
        under_lock(|| Box::from_raw(reply.cast::<PendingReply>()).if_undelivered.map(|undo| undo()))
    };
}

unsafe extern "C" fn left<B: BlockedClients>(
    _: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    // SAFETY: the server frees clients under its lock.
    unsafe { under_lock(|| B::left(BlockedId(handle.addr()))) };
}
