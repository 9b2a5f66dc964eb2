//! Strings and the names of keys, as the engine passes them to the server.

use std::ffi::c_void;
use std::ptr;

use crate::key::DbKey;

/// Bytes. If they are a string of the server's, it can share that instead of making a copy.
#[derive(Clone, Copy)]
pub struct Str<'a> {
    pub(super) bytes: &'a [u8],
    /// Null, or the server's string with these bytes, which is live for `'a`.
    pub(super) shared: *mut c_void,
}

impl<'a> Str<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn integer(self) -> Option<i64> {
        str::from_utf8(self.bytes).ok()?.parse().ok()
    }
}

impl<'a> From<&'a [u8]> for Str<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, shared: ptr::null_mut() }
    }
}

/// A string that the server owns, such as an argument of a command.
pub trait Argument: AsRef<[u8]> {
    fn text(&self) -> Str<'_> {
        self.as_ref().into()
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.as_ref()
    }
}

impl Argument for Vec<u8> {}

/// The only way to open, change or replicate a key, so none is ever named without its database.
#[derive(Clone, Copy)]
pub struct KeyName<'a> {
    pub db: i32,
    pub text: Str<'a>,
}

impl<'a> KeyName<'a> {
    pub fn new(db: i32, name: &'a [u8]) -> Self {
        Self { db, text: name.into() }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        self.text.bytes
    }

    pub fn owned(self) -> DbKey {
        DbKey::new(self.db, self.bytes())
    }
}

impl<'a> From<&'a DbKey> for KeyName<'a> {
    fn from(key: &'a DbKey) -> Self {
        Self::new(key.db, &key.name)
    }
}
