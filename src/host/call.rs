//! A client's command while it runs.

use std::ffi::c_int;
use std::mem;
use std::ops::{Deref, DerefMut};

use redis_module::raw;

use super::callback::under_lock;
use super::context::Ctx;
use super::ffi::OK;
use super::reply::{Progress, Reply};
use super::string::Str;
use crate::error::{Error, Result};

/// A command's arguments, starting with its name. The server has checked the arity.
pub type Argv<'a> = &'a [&'a Str];

/// A context that has a caller, unlike a timer's.
pub struct Call<'call> {
    ctx: Ctx<'call>,
    reply: Reply<'call>,
    pub(super) argv: Argv<'call>,
    pub(super) has_blocked: bool,
}

impl<'call> Call<'call> {
    #[inline]
    pub fn reply(&self) -> Reply<'call> {
        self.reply
    }

    /// Whether opening or changing a key can push a message into the middle of the reply. Redis 7.0
    /// sends one at once to a RESP3 caller that subscribes to the key's events, or to which another
    /// client's tracking is redirected. Later servers hold it until the command ends.
    #[inline]
    pub fn may_get_pushes(&self) -> bool {
        // SAFETY: the function takes no arguments.
        (unsafe { api!(RedisModule_GetServerVersion()) }) < 0x07_02_00 && self.flags().resp3()
    }

    /// Replicates the command as it was received.
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is that of a command.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.reply.ctx)) };
    }

    /// Hides an argument from `MONITOR` and `SLOWLOG`.
    pub fn redact(&self, position: usize) {
        // The AOF's reader never drops the copy of the arguments that this makes, so the next call
        // would write through a stale one.
        if !self.flags().loading() {
            // SAFETY: the server checks the position.
            unsafe {
                api!(RedisModule_RedactClientCommandArgument(self.reply.ctx, position as c_int))
            };
        }
    }
}

impl<'call> Deref for Call<'call> {
    type Target = Ctx<'call>;

    #[inline]
    fn deref(&self) -> &Ctx<'call> {
        &self.ctx
    }
}

impl DerefMut for Call<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.ctx
    }
}

#[derive(Clone, Copy)]
pub struct Handler(pub(super) raw::RedisModuleCmdFunc);

impl Handler {
    /// Gives a function an entry point of its own, into which it is inlined. An error that it
    /// returns becomes the reply, or whatever is missing from the reply that it has begun.
    pub const fn of<F: Fn(&mut Call, Argv) -> Result + Copy + Sync + 'static>(
        _function: F,
    ) -> Self {
        const { assert!(size_of::<F>() == 0, "a handler is a plain function") };
        Self(Some(enter::<F>))
    }
}

unsafe extern "C" fn enter<F: Fn(&mut Call, Argv) -> Result + Copy>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    let reply = Reply { ctx, progress: &Progress::new() };
    // SAFETY: `F` has no bytes and `Handler::of` was shown one. The rest is live for this call, which
    // the server makes under its lock.
    let result = unsafe {
        let (handler, argv) =
            (mem::zeroed::<F>(), std::slice::from_raw_parts(argv.cast(), argc as usize));
        under_lock(|| {
            handler(&mut Call { ctx: Ctx::from_raw(ctx), reply, argv, has_blocked: false }, argv)
        })
    };
    match result {
        Some(Ok(())) => {}
        Some(Err(error)) => reply.finish_with(&error),
        None => reply.finish_with(&Error::internal()),
    }
    OK
}
