//! What a read gets.

use super::token::Token;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Hit,
    Stale,
    Absent,
    Miss,
    Busy,
    Shed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: Status,
    /// What `WITHTTL` reports.
    pub ttl: Millis,
    pub token: Option<Token>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// There is no lock to be had, or no need for one.
    Settled(Answer),
    /// The key wants loading and is free to lock. `served` is the answer meanwhile, if any.
    Lockable { served: Option<Answer> },
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Hit, Self::Stale, Self::Absent, Self::Miss, Self::Busy, Self::Shed];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Absent => "absent",
            Self::Miss => "miss",
            Self::Busy => "busy",
            Self::Shed => "shed",
        }
    }

    pub fn has_value(self) -> bool {
        matches!(self, Self::Hit | Self::Stale)
    }

    pub const fn answer(self, ttl: Millis) -> Answer {
        Answer { status: self, ttl, token: None }
    }
}

impl Reading {
    /// Whether the caller gets a value or a null marker.
    pub fn serves(&self) -> bool {
        match self {
            Self::Settled(answer) => !matches!(answer.status, Status::Busy | Status::Shed),
            Self::Lockable { served } => served.is_some(),
        }
    }

    /// Whether it gets a fresh value or a null marker, and so has no use for a hand-over.
    pub fn serves_fresh(&self) -> bool {
        let (Self::Settled(answer) | Self::Lockable { served: Some(answer) }) = self else {
            return false;
        };
        matches!(answer.status, Status::Hit | Status::Absent)
    }
}
