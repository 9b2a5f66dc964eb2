//! The streams that a native type is written to and read from.

use redis_module::raw;

use super::string::RedisString;
use crate::error::{Error, Result};
use crate::host::{Loader, Saver};

pub(super) struct Stream(pub *mut raw::RedisModuleIO);

impl Saver for Stream {
    fn number(&mut self, number: u64) {
        // SAFETY: the stream is live.
        unsafe { api!(RedisModule_SaveUnsigned(self.0, number)) }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the stream is live, and the bytes are only read.
        unsafe { api!(RedisModule_SaveStringBuffer(self.0, bytes.as_ptr().cast(), bytes.len())) }
    }
}

impl Loader for Stream {
    type Bytes = RedisString;

    fn number(&mut self) -> Result<u64> {
        // SAFETY: the stream is live, and the module has declared that it handles read errors.
        let (number, failed) = unsafe {
            (api!(RedisModule_LoadUnsigned(self.0)), api!(RedisModule_IsIOError(self.0)))
        };
        if failed == 0 { Ok(number) } else { Err(Error::damaged("payload")) }
    }

    fn bytes(&mut self) -> Result<RedisString> {
        // SAFETY: as above; the string is ours, or null after an error.
        unsafe { RedisString::from_raw(api!(RedisModule_LoadString(self.0))) }
            .ok_or_else(|| Error::damaged("payload"))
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
