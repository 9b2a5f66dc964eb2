//! The proof that a caller was given a lock.

use std::num::NonZeroU64;

/// 128 bits, shown as 32 hex digits. Both halves depend on chance, so that a token cannot come back
/// after a restart, a failover that lost writes, or a `COPY` of its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Shared by all tokens of a round. It is what permits a fill.
    pub round: u64,
    /// Unique to this lock. It is what permits a renewal or an unlock.
    pub holder: NonZeroU64,
}

impl Token {
    const DIGITS: usize = 32;
    const SHARED: u64 = 1;

    /// An exclusive token, from two sealed stamps.
    pub fn new(round: u64, holder: u64) -> Self {
        Self {
            round,
            holder: NonZeroU64::new((holder & !Self::SHARED).max(2)).expect("at least 2"),
        }
    }

    /// The same token, marked as one of the many that a pass grants side by side. The key does not
    /// record those.
    pub fn shared(self) -> Self {
        Self { holder: self.holder | Self::SHARED, ..self }
    }

    pub fn is_shared(self) -> bool {
        self.holder.get() & Self::SHARED != 0
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut bytes = [0; Self::DIGITS / 2];
        const_hex::decode_to_slice(text.trim_ascii(), &mut bytes).ok()?;
        let bits = u128::from_be_bytes(bytes);
        Some(Self { round: (bits >> 64) as u64, holder: NonZeroU64::new(bits as u64)? })
    }

    pub fn text(self) -> [u8; Self::DIGITS] {
        let bits = u128::from(self.round) << 64 | u128::from(self.holder.get());
        let mut text = const_hex::Buffer::<16>::new();
        text.format(&bits.to_be_bytes());
        *text.as_byte_array()
    }
}
