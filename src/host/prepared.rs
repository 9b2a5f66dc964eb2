//! A fixed string in a reply, kept as the protocol's bytes. The server appends those in one step,
//! where it takes three for a string, which on Redis 7.0 is 4% of a hit.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

use super::ffi::OK;
use super::reply::Reply;
use super::setup::Setup;

pub struct Prepared {
    text: &'static str,
    /// Never freed. Null if the server could not make it.
    reply: AtomicPtr<raw::RedisModuleCallReply>,
}

impl Prepared {
    pub const fn new(text: &'static str) -> Self {
        Self { text, reply: AtomicPtr::new(ptr::null_mut()) }
    }
}

impl Setup<'_> {
    /// The only way to get such bytes is to have a command reply with them.
    pub fn prepare(&mut self, prepared: &Prepared) {
        let (command, format, text) = (c"PING".as_ptr(), c"b".as_ptr(), prepared.text);
        // SAFETY: "b" takes bytes and their length. The reply is null if `PING` has been renamed, and
        // outlives the context, which has no automatic memory.
        unsafe {
            let reply =
                api!(RedisModule_Call(self.ctx.raw, command, format, text.as_ptr(), text.len()));
            if api!(RedisModule_CallReplyType(reply)) as isize == raw::REDISMODULE_REPLY_STRING {
                prepared.reply.store(reply, Relaxed);
            }
        }
    }
}

impl Reply<'_> {
    #[inline]
    pub fn prepared(self, prepared: &Prepared) {
        let reply = prepared.reply.load(Relaxed);
        if !reply.is_null()
            // SAFETY: the context and the reply are live, and the server copies its bytes.
            && unsafe { api!(RedisModule_ReplyWithCallReply(self.ctx, reply)) } == OK
        {
            self.progress.note(0);
        } else {
            self.bytes(prepared.text.as_bytes());
        }
    }
}
