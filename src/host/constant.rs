//! A fixed word of a replicated command, as a string of the server's that is made once.

use super::global::Global;
use super::string::OwnedStr;

/// Each use holds a reference until its command has been propagated, and Redis 8 counts those in 23
/// bits. One huge batch could overflow that and crash it, so the string is replaced long before.
const MOST_USES: u32 = 1 << 16;

pub struct Constant {
    bytes: &'static [u8],
    string: Global<Option<(OwnedStr, u32)>>,
}

impl Constant {
    pub const fn new(bytes: &'static [u8]) -> Self {
        Self { bytes, string: Global::new(None) }
    }

    /// One more reference to the string.
    #[inline]
    pub(super) fn share(&self) -> OwnedStr {
        self.string.with(|kept| {
            kept.take_if(|(_, uses)| *uses == MOST_USES);
            let (string, uses) = kept.get_or_insert_with(|| (OwnedStr::new(self.bytes), 0));
            *uses += 1;
            string.retain()
        })
    }
}
