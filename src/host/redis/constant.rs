//! A fixed word of a replicated command, as a string of the server's that is made once.

use std::cell::Cell;

use super::string::RedisString;

/// Each use holds a reference until its command has been propagated, and Redis 8 counts those in 23
/// bits. One huge batch could overflow that and crash it, so the string is replaced long before.
const MOST_USES: u32 = 1 << 16;

pub struct Constant {
    pub bytes: &'static [u8],
    string: Cell<Option<(RedisString, u32)>>,
}

// SAFETY: only `share` touches the cell.
unsafe impl Sync for Constant {}

impl Constant {
    pub const fn new(bytes: &'static [u8]) -> Self {
        Self { bytes, string: Cell::new(None) }
    }

    /// One more reference to the string.
    ///
    /// # Safety
    /// This thread holds the server's lock.
    #[inline]
    pub(super) unsafe fn share(&self) -> RedisString {
        let kept = self.string.take().filter(|(_, uses)| *uses < MOST_USES);
        let (string, uses) = kept.unwrap_or_else(|| (RedisString::new(self.bytes), 0));
        let shared = string.retain();
        self.string.set(Some((string, uses + 1)));
        shared
    }
}
