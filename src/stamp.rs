//! Stamps put one node's events in order, within a millisecond too.

use crate::time::Millis;

/// The time in 4096ths of a millisecond, or as much later as it takes to keep stamps ascending. So
/// their order never depends on the clock, and yet another node can tell roughly when one was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const MAX: Self = Self(u64::MAX);
    const TICKS: u32 = 12;
    /// Far beyond any clock, and far from overflow.
    pub const LAST_TIME: Millis = 1 << 50;

    /// The last stamp before `time`.
    pub fn before(time: Millis) -> Self {
        Self((time.clamp(0, Self::LAST_TIME).cast_unsigned() << Self::TICKS).saturating_sub(1))
    }

    /// The same for a time in microseconds.
    #[inline]
    pub fn before_micros(time: i64) -> Self {
        Self(Self::before(time / 1000).0 + (time % 1000).max(0).cast_unsigned() * 4)
    }

    pub fn time(self) -> Millis {
        (self.0 >> Self::TICKS).cast_signed()
    }

    pub fn earlier_by(self, span: Millis) -> Self {
        Self(self.0.saturating_sub(span.cast_unsigned() << Self::TICKS))
    }

    /// Each millisecond ends with 96 ticks that stand for no time, and any part of one may span them.
    pub fn earlier_by_micros(self, span: i64) -> Self {
        let span = span.cast_unsigned();
        Self(self.0.saturating_sub(span * 4 + span.div_ceil(1000) * 96))
    }
}

/// Multiplying by an odd number scrambles a word, and multiplying by its inverse restores it.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
const UNSCRAMBLE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(SCRAMBLE.wrapping_mul(UNSCRAMBLE) == 1);

/// A sealed stamp has 63 bits and a zero.
const MASK: u64 = u64::MAX >> 1;

/// Each half of a token is the stamp of some moment, sealed with a random secret. So the moment takes
/// no memory, and a token from another node or from a file does not pass for one of ours.
pub struct Stamps {
    last: Stamp,
    secret: u64,
    /// The first that was sealed with this secret.
    first_sealed: Option<Stamp>,
}

impl Stamps {
    /// `secret` must differ from that of every other node, and of every earlier run.
    pub fn new(secret: u64) -> Self {
        Self { last: Stamp(0), secret, first_sealed: None }
    }

    pub fn last(&self) -> Stamp {
        self.last
    }

    pub fn next(&mut self, now: Stamp) -> Stamp {
        self.last = Stamp(self.last.max(now).0 + 1);
        self.last
    }

    /// The next stamp, and its sealed form.
    pub fn seal(&mut self, now: Stamp) -> (Stamp, u64) {
        let stamp = self.next(now);
        self.first_sealed.get_or_insert(stamp);
        let word = stamp.0.wrapping_add(self.secret).wrapping_mul(SCRAMBLE) & MASK;
        let word = (word ^ word >> 32).wrapping_add(self.secret.swap_bytes());
        (stamp, word.wrapping_mul(SCRAMBLE) << 1)
    }

    /// For a word that was sealed elsewhere this is some arbitrary stamp.
    pub fn unseal(&self, sealed: u64) -> Stamp {
        let word = (sealed >> 1).wrapping_mul(UNSCRAMBLE);
        let word = word.wrapping_sub(self.secret.swap_bytes()) & MASK;
        Stamp((word ^ word >> 32).wrapping_mul(UNSCRAMBLE).wrapping_sub(self.secret) & MASK)
    }

    /// `None` for a word that was not sealed here.
    pub fn sealed_at(&self, sealed: u64) -> Option<Stamp> {
        Some(self.unseal(sealed)).filter(|stamp| {
            self.first_sealed.is_some_and(|first| (first..=self.last).contains(stamp))
        })
    }

    /// What has been sealed so far becomes foreign.
    pub fn change_secret(&mut self, secret: u64) {
        (self.secret, self.first_sealed) = (secret, None);
    }
}
