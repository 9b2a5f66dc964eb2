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
        // SAFETY: the reply is live.
        unsafe { self.text_of(self.0.as_ptr()) }
    }

    /// As [`Self::text`], for an element of an array.
    pub fn element_text(&self, index: usize) -> &[u8] {
        // SAFETY: the server gives null unless the reply is an array with such an element.
        unsafe {
            let element = api!(RedisModule_CallReplyArrayElement(self.0.as_ptr(), index));
            if element.is_null() { &[] } else { self.text_of(element) }
        }
    }

    /// # Safety
    /// `part` is this reply or one of its elements.
    unsafe fn text_of(&self, part: *mut raw::RedisModuleCallReply) -> &[u8] {
        let mut len = 0;
        // SAFETY: the bytes live as long as the reply.
        unsafe {
            let start = api!(RedisModule_CallReplyStringPtr(part, &mut len));
            if start.is_null() { &[] } else { std::slice::from_raw_parts(start.cast(), len) }
        }
    }
}

impl Drop for Response<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is ours, and is freed once.
        unsafe { api!(RedisModule_FreeCallReply(self.0.as_ptr())) }
    }
}
