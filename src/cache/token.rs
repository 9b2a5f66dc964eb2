//! The proof that a caller was given a lock.

use std::num::NonZeroU64;

use rand::{Rng, RngExt};

/// 128 random bits, shown as 32 hex digits. They are random rather than counted so that a token
/// cannot come back after a restart, a failover that lost writes, or a `COPY` of its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Shared by all tokens of a round. It is what permits a fill.
    pub round: u64,
    /// Unique to this lock. It is what permits a renewal or an unlock.
    pub holder: NonZeroU64,
}

impl Token {
    const DIGITS: usize = 32;

    pub fn random(rng: &mut impl Rng) -> Self {
        Self { round: rng.random(), holder: rng.random() }
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = <&[u8; Self::DIGITS]>::try_from(text.trim_ascii()).ok()?;
        let half = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        Some(Self { round: half(&text[..16])?, holder: NonZeroU64::new(half(&text[16..])?)? })
    }

    pub fn text(self) -> [u8; Self::DIGITS] {
        let bits = u128::from(self.round) << 64 | u128::from(self.holder.get());
        std::array::from_fn(|i| b"0123456789abcdef"[(bits >> (124 - 4 * i)) as usize & 15])
    }
}
