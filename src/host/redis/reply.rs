//! Writes a reply, and keeps count so that a failed handler still gives a whole one.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_long};
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::ffi::OK;
use super::setup::Setup;
use crate::error::Error;
use crate::host::{Prepared, Reply};

/// How many elements a reply still lacks.
pub(super) struct Progress(Cell<usize>);

impl Progress {
    pub fn new() -> Self {
        Self(Cell::new(1))
    }

    pub fn missing(&self) -> usize {
        self.0.get().cast_signed().max(0).cast_unsigned()
    }

    /// One element has been sent, and has announced `nested` more.
    #[inline(always)]
    pub fn note(&self, nested: usize) {
        self.0.set(self.0.get().wrapping_add(nested).wrapping_sub(1));
    }
}

#[derive(Clone, Copy)]
pub struct RedisReply<'call> {
    pub(super) ctx: *mut raw::RedisModuleCtx,
    pub(super) progress: &'call Progress,
}

/// Defines methods that pass their arguments to one reply function, and announce `$nested` more.
macro_rules! replies {
    ($(
        $name:ident($($arg:ident: $type:ty),*) => $function:ident($($pass:expr),*) $(+ $nested:expr)?;
    )*) => {$(
        #[inline(always)]
        fn $name(&self, $($arg: $type),*) {
            // SAFETY: the context is live, and the server copies what it is given.
            unsafe { api!($function(self.ctx, $($pass),*)) };
            self.progress.note(0 $(+ $nested)?);
        }
    )*};
}

impl Reply for RedisReply<'_> {
    replies! {
        nil() => RedisModule_ReplyWithNull();
        int(number: i64) => RedisModule_ReplyWithLongLong(number);
        bool(flag: bool) => RedisModule_ReplyWithBool(flag.into());
        bytes(bytes: &[u8]) => RedisModule_ReplyWithStringBuffer(bytes.as_ptr().cast(), bytes.len());
        simple(text: &'static CStr) => RedisModule_ReplyWithSimpleString(text.as_ptr());
        text(text: &str) => RedisModule_ReplyWithVerbatimString(text.as_ptr().cast(), text.len());
        array(len: usize) => RedisModule_ReplyWithArray(len as c_long) + len;
        map(pairs: usize) => RedisModule_ReplyWithMap(pairs as c_long) + 2 * pairs;
    }

    #[inline(always)]
    fn prepared(&self, prepared: &Prepared) {
        let reply = prepared.reply.load(Relaxed);
        if !reply.is_null()
            // SAFETY: the context and the reply are live, and the server copies its bytes.
            && unsafe { api!(RedisModule_ReplyWithCallReply(self.ctx, reply.cast())) } == OK
        {
            self.progress.note(0);
        } else {
            self.bytes(prepared.text.as_bytes());
        }
    }

    #[cold]
    fn error(&self, error: &Error) {
        let message = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        // SAFETY: the context is live, and the server copies the message.
        unsafe { api!(RedisModule_ReplyWithError(self.ctx, message.as_ptr())) };
        self.progress.note(0);
    }
}

impl RedisReply<'_> {
    /// Sends `error` for each element that is still missing, so that the client gets one whole
    /// reply however far a failed handler had come.
    #[cold]
    pub(super) fn finish_with(self, error: &Error) {
        (0..self.progress.missing()).for_each(|_| self.error(error));
    }
}

impl<M> Setup<M> {
    /// The only way to get the protocol's bytes is to have a command reply with them.
    pub fn prepare(&mut self, prepared: &Prepared) {
        let (command, format, text) = (c"PING".as_ptr(), c"b".as_ptr(), prepared.text);
        // SAFETY: "b" takes bytes and their length. The reply is null if `PING` has been renamed, and
        // outlives the context, which has no automatic memory.
        unsafe {
            let reply =
                api!(RedisModule_Call(self.ctx, command, format, text.as_ptr(), text.len()));
            if api!(RedisModule_CallReplyType(reply)) as isize == raw::REDISMODULE_REPLY_STRING {
                prepared.reply.store(reply.cast(), Relaxed);
            }
        }
    }
}
