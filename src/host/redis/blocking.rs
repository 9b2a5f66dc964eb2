//! Blocked clients.
//!
//! A client is blocked with no keys and no timeout of the server's: blocking on keys never wakes
//! for an absent key on Redis 7.0, and the server's timeout races with our own answer.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::acl::Permission;
use super::context::Ctx;
use super::enter::enter;
use super::ffi::OK;
use super::reply::{Progress, RedisReply};
use crate::error::Error;
use crate::host::{Blocked, BlockedId, Deferred, Event, Module};

/// The server is owed one release for each, however the wait ends.
struct BlockedClient {
    handle: *mut RedisModuleBlockedClient,
    permission: Option<Permission>,
    reply: Pending,
}

/// A reply that has not gone out.
type Pending = Option<Box<dyn Deferred>>;

impl Blocked for BlockedClient {
    fn id(&self) -> BlockedId {
        self.handle.addr()
    }

    fn is_permitted(&self) -> bool {
        self.permission.as_ref().is_none_or(Permission::still_holds)
    }

    fn answer(mut self: Box<Self>, reply: Box<dyn Deferred>) {
        self.reply = Some(reply);
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        let boxed = |reply| Box::into_raw(Box::<Pending>::new(Some(reply)));
        let reply = self.reply.take().map_or(ptr::null_mut(), boxed);
        // SAFETY: the handle is valid until this, its one release. The reply comes back in `free`.
        unsafe { api!(RedisModule_UnblockClient(self.handle, reply.cast())) };
    }
}

/// # Safety
/// `ctx` is that of a command, which has not blocked its caller before.
pub(super) unsafe fn block<M: Module>(
    ctx: *mut RedisModuleCtx,
    permission: Option<Permission>,
) -> Box<dyn Blocked> {
    let deliver: raw::RedisModuleCmdFunc = Some(deliver::<M>);
    // SAFETY: guaranteed by the caller.
    unsafe {
        let handle = api!(RedisModule_BlockClient(ctx, deliver, deliver, Some(free::<M>), 0));
        api!(RedisModule_SetDisconnectCallback(handle, Some(left::<M>)));
        Box::new(BlockedClient { handle, permission, reply: None })
    }
}

/// Both the reply and the timeout callback: there is a reply unless `CLIENT UNBLOCK` came first.
unsafe extern "C" fn deliver<M: Module>(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let out = RedisReply { ctx, progress: &Progress::new() };
    // SAFETY: the context is live, under the server's lock, and its private data is null or the reply.
    unsafe {
        enter(|module: &M| {
            let pending = api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Pending>();
            let id = api!(RedisModule_GetBlockedClientHandle(ctx)).addr();
            let reply = match pending.as_mut() {
                Some(pending) => pending.take(),
                None => module.on_interrupt(&mut Ctx::new(ctx, ()), id),
            };
            reply.inspect(|reply| reply.send(&out));
        });
    }
    if out.progress.missing() > 0 {
        out.finish_with(&Error::internal());
    }
    OK
}

unsafe extern "C" fn free<M: Module>(_: *mut RedisModuleCtx, reply: *mut c_void) {
    // SAFETY: the server gives back each reply once, under its lock, and never a null one.
    unsafe {
        let unsent = *Box::from_raw(reply.cast::<Pending>());
        unsent.and_then(|reply| enter(|module: &M| module.on_event(Event::Undelivered(reply))));
    }
}

unsafe extern "C" fn left<M: Module>(
    _: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    // SAFETY: the server frees clients under its lock.
    unsafe { enter(|module: &M| module.on_event(Event::ClientLeft(handle.addr()))) };
}
