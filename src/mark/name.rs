//! A mark, and what can be said of one.

use std::fmt;

/// Names a write, and all before it from the same origin. Shown as `origin:number`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    /// Drawn anew whenever the node starts, loads or changes its role.
    pub origin: u64,
    pub number: u64,
}

impl Mark {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (origin, number) = str::from_utf8(text).ok()?.trim().split_once(':')?;
        Some(Self { origin: u64::from_str_radix(origin, 16).ok()?, number: number.parse().ok()? })
    }

    pub fn to_words(self) -> [i64; 2] {
        [self.origin, self.number].map(u64::cast_signed)
    }

    pub fn from_words(words: [i64; 2]) -> Self {
        let [origin, number] = words.map(i64::cast_unsigned);
        Self { origin, number }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}:{}", self.origin, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    Safe = 0,
    Pending = 1,
    Lost = 2,
}

impl Safety {
    pub const ALL: [Self; 3] = [Self::Safe, Self::Pending, Self::Lost];

    pub fn name(self) -> &'static str {
        ["safe", "pending", "lost"][self as usize]
    }
}
