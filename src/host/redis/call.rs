//! A client's command while it runs.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem;

use redis_module::raw;

use super::acl::Permission;
use super::context::Ctx;
use super::enter::enter;
use super::ffi::OK;
use super::reply::{Progress, RedisReply};
use super::string::RedisString;
use super::{blocking, clients};
use crate::error::{Error, Result};
use crate::host::{Argument, Blocked, Call, Context, Module};

pub struct Caller<'call, M> {
    reply: RedisReply<'call>,
    argv: &'call [RedisString],
    has_blocked: bool,
    module: PhantomData<M>,
}

impl<'call, M: Module> Call for Ctx<Caller<'call, M>> {
    type Reply = RedisReply<'call>;

    #[inline(always)]
    fn reply(&self) -> RedisReply<'call> {
        self.caller.reply
    }

    #[inline(always)]
    fn db(&self) -> i32 {
        self.home
    }

    fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.raw)) }
    }

    fn size(&self) -> usize {
        self.caller.argv.iter().map(|arg| arg.bytes().len()).sum()
    }

    fn replicate_verbatim(&mut self) {
        self.select(self.home);
        // SAFETY: the context is that of a command.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.raw)) };
    }

    fn redact(&self, position: usize) {
        // The AOF's reader never drops the copy of the arguments that this makes, so the next call
        // would write through a stale one.
        if !self.flags().loading() {
            // SAFETY: the server checks the position.
            unsafe { api!(RedisModule_RedactClientCommandArgument(self.raw, position as c_int)) };
        }
    }

    /// Redis 7.0 sends one at once to a RESP3 caller that subscribes to the key's events, or to which
    /// another client's tracking is redirected. Later servers hold it until the command ends.
    #[inline]
    fn may_get_pushes(&self) -> bool {
        // SAFETY: the function takes no arguments.
        (unsafe { api!(RedisModule_GetServerVersion()) }) < 0x07_02_00 && self.flags().resp3()
    }

    /// Redis 7.2 and Valkey crash when another module gives up a call that a module has blocked.
    fn may_block(&self) -> bool {
        self.flags().may_block() && clients::user_of(self.client_id()).is_some()
    }

    fn block(&mut self) -> Box<dyn Blocked> {
        let progress = self.caller.reply.progress;
        assert!(self.flags().may_block() && progress.missing() == 1, "the caller can be blocked");
        assert!(!mem::replace(&mut self.caller.has_blocked, true), "a caller is blocked once");
        progress.note(0);
        self.select(self.home);
        let permission = Permission::new(self.client_id(), self.home, self.caller.argv);
        // SAFETY: the context is that of a command, which has not blocked its caller before.
        unsafe { blocking::block::<M>(self.raw, permission) }
    }
}

#[derive(Clone, Copy)]
pub struct Handler<M>(pub(super) raw::RedisModuleCmdFunc, PhantomData<fn(M)>);

impl<M: Module> Handler<M> {
    /// Gives a function an entry point of its own, into which it is inlined. It gets the command's
    /// arguments from its name on, with the arity checked. An error that it returns becomes the
    /// reply, or whatever is missing from the reply that it has begun.
    pub const fn of<F>(_function: F) -> Self
    where
        F: Fn(&M, &mut Ctx<Caller<M>>, &[RedisString]) -> Result + Copy + Sync + 'static,
    {
        const { assert!(size_of::<F>() == 0, "a handler is a plain function") };
        Self(Some(run::<M, F>), PhantomData)
    }
}

unsafe extern "C" fn run<M: Module, F: Fn(&M, &mut Ctx<Caller<M>>, &[RedisString]) -> Result>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    let reply = RedisReply { ctx, progress: &Progress::new() };
    // SAFETY: `F` has no bytes and `Handler::of` was shown one. The rest is live for this call, which
    // the server makes under its lock.
    let result = unsafe {
        let argv = std::slice::from_raw_parts(argv.cast(), argc as usize);
        enter(
            #[inline(always)]
            |module| {
                let mut call =
                    Ctx::new(ctx, Caller { reply, argv, has_blocked: false, module: PhantomData });
                mem::zeroed::<F>()(module, &mut call, argv)
            },
        )
    };
    match result {
        Some(Ok(())) => {}
        Some(Err(error)) => reply.finish_with(&error),
        None => reply.finish_with(&Error::internal()),
    }
    OK
}
