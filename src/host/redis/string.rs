//! The server's strings.

use std::ptr::{self, NonNull};

use redis_module::raw::RedisModuleString;

use crate::host::{Argument, Str};

/// One reference. It has the layout of its pointer, so a command's argument vector can be lent as a
/// slice of these.
#[repr(transparent)]
pub struct RedisString(NonNull<RedisModuleString>);

impl RedisString {
    pub(super) fn new(bytes: &[u8]) -> Self {
        let (start, len) = (bytes.as_ptr().cast(), bytes.len());
        // SAFETY: the server copies the bytes, and hands over the only reference.
        unsafe { Self::from_raw(api!(RedisModule_CreateString(ptr::null_mut(), start, len))) }
            .expect("the server aborts rather than fail to allocate")
    }

    /// # Safety
    /// `string` is null, or a reference that the caller owns.
    pub(super) unsafe fn from_raw(string: *mut RedisModuleString) -> Option<Self> {
        NonNull::new(string).map(Self)
    }

    #[inline(always)]
    pub(super) fn raw(&self) -> *mut RedisModuleString {
        self.0.as_ptr()
    }

    /// Another reference. The caller keeps their number far below the server's limit of 2^23.
    #[inline]
    pub(super) fn retain(&self) -> Self {
        // SAFETY: the string is live, and the new reference is given up on drop.
        unsafe { api!(RedisModule_RetainString(ptr::null_mut(), self.raw())) };
        Self(self.0)
    }

    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).raw()
    }
}

/// # Safety
/// The string stays alive and unchanged for `'a`.
#[inline(always)]
pub(super) unsafe fn bytes_of<'a>(string: *const RedisModuleString) -> &'a [u8] {
    let mut len = 0;
    // SAFETY: guaranteed by the caller.
    unsafe {
        let start = api!(RedisModule_StringPtrLen(string, &mut len));
        std::slice::from_raw_parts(start.cast(), len)
    }
}

/// Lends `body` the server's own string for `text`, or else a copy.
#[inline(always)]
pub(super) fn lend<T>(text: Str, body: impl FnOnce(*mut RedisModuleString) -> T) -> T {
    let copy = text.shared.is_null().then(|| RedisString::new(text.bytes));
    body(copy.as_ref().map_or(text.shared.cast(), RedisString::raw))
}

impl AsRef<[u8]> for RedisString {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the string lives as long as this reference.
        unsafe { bytes_of(self.raw()) }
    }
}

impl Argument for RedisString {
    #[inline(always)]
    fn text(&self) -> Str<'_> {
        let text = Str { bytes: self.as_ref(), shared: self.raw().cast() };
        // SAFETY: it has come from a `NonNull`.
        unsafe { std::hint::assert_unchecked(!text.shared.is_null()) };
        text
    }
}

impl Drop for RedisString {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `self` owns.
        unsafe { api!(RedisModule_FreeString(ptr::null_mut(), self.raw())) }
    }
}
