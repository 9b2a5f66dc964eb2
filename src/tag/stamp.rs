//! Stamps put one node's invalidations, writes and rounds in order, within a millisecond too.

use crate::time::Millis;

/// The time in 4096ths of a millisecond, or as much later as it takes to keep stamps ascending. So
/// their order never depends on the clock, and yet another node can tell roughly when one was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    const TICKS: u32 = 12;
    /// Far beyond any clock, and far from overflow.
    pub(super) const LAST_TIME: Millis = 1 << 50;

    /// The last stamp before `time`.
    pub fn before(time: Millis) -> Self {
        Self((time.clamp(0, Self::LAST_TIME).cast_unsigned() << Self::TICKS).saturating_sub(1))
    }

    pub fn time(self) -> Millis {
        (self.0 >> Self::TICKS).cast_signed()
    }

    pub fn earlier_by(self, span: Millis) -> Self {
        Self(self.0.saturating_sub(span.cast_unsigned() << Self::TICKS))
    }
}

/// Multiplying by an odd number scrambles a word, and multiplying by its inverse restores it.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
const UNSCRAMBLE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(SCRAMBLE.wrapping_mul(UNSCRAMBLE) == 1);

/// A round's id is the stamp at which it opened, disguised with a random secret. So a round takes no
/// more memory for the fence, and one from another node or from a file does not pass for one of ours.
pub(super) struct Stamps {
    last: Stamp,
    secret: u64,
    /// The first round under this secret.
    first_round: Option<Stamp>,
}

impl Stamps {
    pub fn new(secret: u64) -> Self {
        Self { last: Stamp(0), secret, first_round: None }
    }

    pub fn last(&self) -> Stamp {
        self.last
    }

    pub fn next(&mut self, now: Millis) -> Stamp {
        self.last = Stamp(self.last.max(Stamp::before(now)).0 + 1);
        self.last
    }

    pub fn open_round(&mut self, now: Millis) -> u64 {
        let stamp = self.next(now);
        self.first_round.get_or_insert(stamp);
        stamp.0.wrapping_mul(SCRAMBLE).wrapping_add(self.secret)
    }

    /// `None` for a round that did not open here.
    pub fn opened(&self, round: u64) -> Option<Stamp> {
        let stamp = Stamp(round.wrapping_sub(self.secret).wrapping_mul(UNSCRAMBLE));
        (self.first_round?..=self.last).contains(&stamp).then_some(stamp)
    }

    pub fn disown_rounds(&mut self, secret: u64) {
        (self.secret, self.first_round) = (secret, None);
    }
}
