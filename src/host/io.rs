//! The streams that a native type is written to and read from.

use std::ffi::CStr;

use redis_module::raw;

use super::string::{OwnedStr, Str};
use super::word::Word;
use crate::error::{Error, Result};

/// Writes an RDB or a `DUMP` payload.
pub struct Saver(pub(super) *mut raw::RedisModuleIO);

impl Saver {
    pub fn number(&mut self, number: u64) {
        // SAFETY: the stream is live.
        unsafe { api!(RedisModule_SaveUnsigned(self.0, number)) }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the stream is live, and the bytes are only read.
        unsafe { api!(RedisModule_SaveStringBuffer(self.0, bytes.as_ptr().cast(), bytes.len())) }
    }
}

/// Reads an RDB or a `RESTORE` payload, which may be cut short or made up.
pub struct Loader(pub(super) *mut raw::RedisModuleIO);

impl Loader {
    /// The database and name of the key that the value is for, unless another module is loading it.
    pub fn destination(&self) -> Option<(i32, &[u8])> {
        // SAFETY: the stream is live, and so is its key's name if it has one.
        unsafe {
            let (db, name) = (
                api!(RedisModule_GetDbIdFromIO(self.0)),
                api!(RedisModule_GetKeyNameFromIO(self.0)),
            );
            (db >= 0 && !name.is_null()).then(|| (db, Str::from_raw(name).bytes()))
        }
    }

    pub fn number(&mut self) -> Result<u64> {
        // SAFETY: the stream is live, and the module has declared that it handles read errors.
        let (number, failed) = unsafe {
            (api!(RedisModule_LoadUnsigned(self.0)), api!(RedisModule_IsIOError(self.0)))
        };
        if failed == 0 { Ok(number) } else { Err(Error::damaged("payload")) }
    }

    pub fn bytes(&mut self) -> Result<OwnedStr> {
        // SAFETY: as above; the string is ours, or null after an error.
        unsafe { OwnedStr::from_raw(api!(RedisModule_LoadString(self.0))) }
            .ok_or_else(|| Error::damaged("payload"))
    }
}

/// Writes commands during an AOF rewrite. The server adds the key's expiry after them.
pub struct Aof(pub(super) *mut raw::RedisModuleIO);

impl Aof {
    pub fn emit(&mut self, command: &CStr, words: &[Word]) {
        Word::lend(words, |argv| {
            // SAFETY: "v" takes a vector of strings and its length.
            unsafe {
                api!(RedisModule_EmitAOF(
                    self.0,
                    command.as_ptr(),
                    c"v".as_ptr(),
                    argv.as_ptr(),
                    argv.len()
                ))
            }
        });
    }
}

/// Feeds `DEBUG DIGEST`, in order.
pub struct Digest(pub(super) *mut raw::RedisModuleDigest);

impl Digest {
    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the digest is live, and the bytes are only read.
        unsafe {
            api!(RedisModule_DigestAddStringBuffer(self.0, bytes.as_ptr().cast(), bytes.len()))
        }
    }
}

/// Makes the save or rewrite that `io` belongs to fail. The API has no call for that, but emitting
/// a command that does not exist writes nothing and sets the stream's error, in an RDB too.
///
/// # Safety
/// `io` is a live stream that is being written.
pub(super) unsafe fn fail(io: *mut raw::RedisModuleIO) {
    // SAFETY: the format takes no arguments.
    unsafe { api!(RedisModule_EmitAOF(io, c"(nothing: it panicked)".as_ptr(), c"".as_ptr())) }
}
