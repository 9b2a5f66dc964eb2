//! The most that one command handles, so that none holds the server up for long.
//!
//! Keys have a lower limit than values: a value is copied, but a key is also compared with a few
//! dozen others on its way down the tree.

pub const MAX_KEY_BYTES: usize = 1 << 20;
pub const MAX_VALUE_BYTES: usize = 16 << 20;
pub const MAX_CLAIM_KEYS: usize = 2000;
/// Of all the values in a claim. All its keys together have the limit of one key.
pub const MAX_CLAIM_BYTES: usize = 4 << 20;

/// Adds up the keys of a claim, or of an acknowledgement, which may be as large.
#[derive(Default)]
pub struct ClaimSize {
    keys: usize,
    key_bytes: usize,
    value_bytes: usize,
}

impl ClaimSize {
    /// Returns whether one claim may hold this key too. The first always fits, so that no size
    /// blocks a queue.
    pub fn add(&mut self, key_bytes: usize, value_bytes: usize) -> bool {
        self.keys += 1;
        self.key_bytes += key_bytes;
        self.value_bytes += value_bytes;
        self.keys == 1
            || self.keys <= MAX_CLAIM_KEYS
                && self.key_bytes <= MAX_KEY_BYTES
                && self.value_bytes <= MAX_CLAIM_BYTES
    }
}
