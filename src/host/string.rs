//! The server's strings, borrowed and owned.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use redis_module::raw::RedisModuleString;

use super::ffi::OK;

/// A string of the server's. `&Str` has the layout of its pointer, so a command's argument vector
/// is a `&[&Str]` as it stands.
#[repr(C)]
pub struct Str(UnsafeCell<[u8; 0]>);

impl Str {
    /// # Safety
    /// The string must stay alive and unchanged for `'a`.
    pub(super) unsafe fn from_raw<'a>(string: *const RedisModuleString) -> &'a Self {
        // SAFETY: guaranteed by the caller.
        unsafe { &*string.cast() }
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut RedisModuleString {
        self.0.get().cast()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the bytes live as long as the string.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.raw(), &mut len));
            std::slice::from_raw_parts(start.cast(), len)
        }
    }

    /// The integer, if it is written the way that `INCRBY` requires.
    pub fn integer(&self) -> Option<i64> {
        let mut number = 0;
        // SAFETY: the string is live.
        (unsafe { api!(RedisModule_StringToLongLong(self.raw(), &mut number)) } == OK)
            .then_some(number)
    }
}

impl AsRef<[u8]> for Str {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

#[repr(transparent)]
pub struct OwnedStr(NonNull<RedisModuleString>);

impl OwnedStr {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, and hands over the only reference.
        unsafe {
            Self::from_raw(api!(RedisModule_CreateString(
                ptr::null_mut(),
                bytes.as_ptr().cast(),
                bytes.len()
            )))
        }
        .expect("the server aborts rather than fail to allocate")
    }

    pub fn from_integer(number: i64) -> Self {
        // SAFETY: the server hands over the only reference.
        unsafe {
            Self::from_raw(api!(RedisModule_CreateStringFromLongLong(ptr::null_mut(), number)))
        }
        .expect("the server aborts rather than fail to allocate")
    }

    /// # Safety
    /// `string` is null, or a reference that the caller owns.
    pub(super) unsafe fn from_raw(string: *mut RedisModuleString) -> Option<Self> {
        NonNull::new(string).map(Self)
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

impl Deref for OwnedStr {
    type Target = Str;

    fn deref(&self) -> &Str {
        // SAFETY: the string lives until `self` is dropped.
        unsafe { Str::from_raw(self.0.as_ptr()) }
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `self` owns.
        unsafe { api!(RedisModule_FreeString(ptr::null_mut(), self.raw())) }
    }
}
