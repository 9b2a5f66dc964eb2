//! The server's reply to a command that the module has called.

use std::marker::PhantomData;
use std::ptr::NonNull;

use redis_module::raw;

pub struct Response<'ctx>(NonNull<raw::RedisModuleCallReply>, PhantomData<&'ctx ()>);

impl Response<'_> {
    /// # Safety
    /// `reply` is null, or what `RedisModule_Call` has just returned.
    pub(super) unsafe fn from_raw(reply: *mut raw::RedisModuleCallReply) -> Option<Self> {
        Some(Self(NonNull::new(reply)?, PhantomData))
    }

    /// The bytes of a string or an error, and nothing for any other reply.
    pub fn text(&self) -> &[u8] {
        // SAFETY: the reply lives as long as `self`.
        unsafe { text_of(self.0.as_ptr()) }
    }

    /// The [`Self::text`] of each element of an array, and nothing for any other reply.
    pub fn texts(&self) -> Vec<Vec<u8>> {
        let reply = self.0.as_ptr();
        // SAFETY: the elements belong to the reply, and are copied while it lives.
        unsafe {
            (0..api!(RedisModule_CallReplyLength(reply)))
                .map(|index| api!(RedisModule_CallReplyArrayElement(reply, index)))
                .take_while(|element| !element.is_null())
                .map(|element| text_of(element).to_vec())
                .collect()
        }
    }
}

/// # Safety
/// `reply` lives for `'a`.
unsafe fn text_of<'a>(reply: *mut raw::RedisModuleCallReply) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: the bytes live as long as the reply.
    unsafe {
        let start = api!(RedisModule_CallReplyStringPtr(reply, &mut len));
        if start.is_null() { &[] } else { std::slice::from_raw_parts(start.cast(), len) }
    }
}

impl Drop for Response<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is ours, and is freed once.
        unsafe { api!(RedisModule_FreeCallReply(self.0.as_ptr())) }
    }
}
