//! The state machine of one key.
//!
//! A key holds up to three things, each with its own deadline: content, a round of loading, and
//! a backoff. Nothing runs when a deadline passes. [`State::at`] drops what has lapsed, and every
//! other method expects a state that has been brought up to `now` that way.
//!
//! The round lives in the key, so whatever removes or overwrites the key ends the round, and a
//! value read from the database before that can no longer be stored. A lock that merely runs out
//! does not end it: otherwise a database slower than the lock would never fill the cache.

use std::num::NonZeroU64;

use super::Token;
use crate::time::{Millis, time_left};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub content: Content,
    pub round: Option<Round>,
    /// No lock is granted before this time. Zero when there is no backoff.
    pub backoff_until: Millis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Content {
    #[default]
    Nothing,
    /// The null marker: the row is known not to exist.
    Null { gone_at: Millis },
    /// `fresh_until` is at most `gone_at`. It is zero after an invalidation, so that no clock,
    /// however far behind, sees the value as fresh again.
    Value { fresh_until: Millis, gone_at: Millis },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub id: u64,
    /// The latest holder, even after its lock ran out, until it unlocks.
    pub holder: Option<NonZeroU64>,
    pub lock_until: Millis,
    pub closes_at: Millis,
    /// Set by a soft invalidation: the round's fill is stale, and is kept until then.
    pub outdated_until: Option<Millis>,
}

/// The terms of a lock.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub ttl: Millis,
    /// How long the round stays open after the lock has ended.
    pub late_fill: Millis,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// `late` if the token's lock had ended by then.
    Accepted {
        late: bool,
    },
    /// The round was invalidated. The key takes this content instead.
    Outdated(Content),
    Refused,
}

/// How a state is kept in the keyspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    NoKey,
    String,
    Entry,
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
}

impl Content {
    /// A value with only a ttl.
    pub fn plain(gone_at: Millis) -> Self {
        Self::Value { fresh_until: gone_at, gone_at }
    }

    pub fn gone_at(self) -> Millis {
        match self {
            Self::Nothing => 0,
            Self::Null { gone_at } | Self::Value { gone_at, .. } => gone_at,
        }
    }

    /// The same content, gone by `deadline` at the latest.
    pub fn gone_by(self, deadline: Millis) -> Self {
        match self {
            Self::Nothing => self,
            Self::Null { gone_at } => Self::Null { gone_at: gone_at.min(deadline) },
            Self::Value { fresh_until, gone_at } => Self::Value {
                fresh_until: fresh_until.min(deadline),
                gone_at: gone_at.min(deadline),
            },
        }
    }

    /// What is left after a soft invalidation: a value turns stale and a null marker goes.
    fn outdated(self, gone_at: Millis) -> Self {
        match self {
            Self::Value { .. } => Self::Value { fresh_until: 0, gone_at },
            _ => Self::Nothing,
        }
    }
}

impl Round {
    /// Whether its holder let the lock's time end without a word.
    pub fn ran_out(&self, now: Millis) -> bool {
        self.holder.is_some() && self.lock_until <= now
    }

    pub fn is_locked(&self, now: Millis) -> bool {
        self.holder.is_some() && self.lock_until > now
    }

    fn leased(self, holder: NonZeroU64, lease: Lease, now: Millis) -> Self {
        let lock_until = now + lease.ttl;
        Self { holder: Some(holder), lock_until, closes_at: lock_until + lease.late_fill, ..self }
    }
}

impl From<Content> for State {
    fn from(content: Content) -> Self {
        Self { content, ..Self::default() }
    }
}

impl State {
    /// Drops whatever has lapsed by `now`.
    pub fn at(self, now: Millis) -> Self {
        Self {
            content: if self.content.gone_at() > now { self.content } else { Content::Nothing },
            round: self.round.filter(|round| round.closes_at > now),
            backoff_until: if self.backoff_until > now { self.backoff_until } else { 0 },
        }
    }

    /// When the last of it lapses, which is when the key expires.
    pub fn ends_at(&self) -> Millis {
        self.content
            .gone_at()
            .max(self.round.map_or(0, |round| round.closes_at))
            .max(self.backoff_until)
    }

    pub fn form(&self) -> Form {
        match self.content {
            _ if self.round.is_some() || self.backoff_until != 0 => Form::Entry,
            Content::Nothing => Form::NoKey,
            Content::Value { fresh_until, gone_at } if fresh_until == gone_at => Form::String,
            _ => Form::Entry,
        }
    }

    /// What there is to serve, stale or not.
    pub fn peek(&self, now: Millis) -> Option<Answer> {
        Some(match self.content {
            Content::Nothing => return None,
            Content::Null { gone_at } => Status::Absent.answer(time_left(gone_at, now)),
            Content::Value { fresh_until, .. } if fresh_until > now => {
                Status::Hit.answer(time_left(fresh_until, now))
            }
            Content::Value { gone_at, .. } => Status::Stale.answer(time_left(gone_at, now)),
        })
    }

    /// A read by a caller that is willing to load. With `logical` it accepts a stale value, and it
    /// offers to refresh a value that has less than `early` of freshness left.
    pub fn read(&self, logical: bool, early: Millis, now: Millis) -> Reading {
        let served = self.peek(now).filter(|answer| logical || answer.status != Status::Stale);
        if let Some(answer) = served {
            let ending = answer.status == Status::Hit && (0..early).contains(&answer.ttl);
            if answer.status != Status::Stale && !ending {
                return Reading::Settled(answer);
            }
        }
        let obstacle = match self.round {
            _ if self.backoff_until != 0 => Status::Shed.answer(self.backoff_until - now),
            Some(round) if round.is_locked(now) => Status::Busy.answer(round.lock_until - now),
            _ => return Reading::Lockable { served },
        };
        Reading::Settled(served.unwrap_or(obstacle))
    }

    /// Grants the lock on a lockable key, in the open round if there is one. `random` supplies the
    /// token's bits.
    pub fn lock(&self, random: Token, lease: Lease, now: Millis) -> (Self, Token) {
        let opened = Round {
            id: random.round,
            holder: None,
            lock_until: 0,
            closes_at: 0,
            outdated_until: None,
        };
        let round = self.round.unwrap_or(opened).leased(random.holder, lease, now);
        (Self { round: Some(round), ..*self }, Token { round: round.id, ..random })
    }

    pub fn renew(&self, token: Token, lease: Lease, now: Millis) -> Option<Self> {
        Some(Self { round: Some(self.held_by(token)?.leased(token.holder, lease, now)), ..*self })
    }

    /// Gives the lock up. A round with no lock does not keep an entry on its own account: if only
    /// a plain value is left, or nothing, the key goes back to that and the round closes.
    pub fn unlock(
        &self,
        token: Token,
        backoff: Millis,
        late_fill: Millis,
        now: Millis,
    ) -> Option<Self> {
        let round = self.held_by(token)?;
        let rest = Self { round: None, backoff_until: now + backoff, ..*self }.at(now);
        if rest.form() != Form::Entry {
            return Some(rest);
        }
        let lock_until = round.lock_until.min(now);
        let round = Round { holder: None, lock_until, closes_at: lock_until + late_fill, ..round };
        Some(Self { round: Some(round), ..rest }.at(now))
    }

    /// Judges an attempt to store `content` with a token. Unless refused, it closes the round.
    pub fn fill(&self, token: Token, content: Content, now: Millis) -> Fill {
        match self.round.filter(|round| round.id == token.round) {
            None => Fill::Refused,
            Some(Round { outdated_until: Some(until), .. }) if until <= now => {
                Fill::Outdated(Content::Nothing)
            }
            Some(Round { outdated_until: Some(until), .. }) => {
                Fill::Outdated(content.outdated(until))
            }
            Some(round) => {
                Fill::Accepted { late: round.holder != Some(token.holder) || round.ran_out(now) }
            }
        }
    }

    /// With a `window` of zero nothing is left. Otherwise the value stays, as stale, and so does
    /// the lock, so that a key invalidated faster than it loads still has one loader at a time.
    pub fn invalidate(&self, window: Millis, now: Millis) -> Self {
        if window == 0 {
            return Self::default();
        }
        let limit = now + window;
        let outdate = |round: Round| Round {
            outdated_until: Some(round.outdated_until.map_or(limit, |until| until.min(limit))),
            ..round
        };
        Self {
            content: self.content.outdated(self.content.gone_at().min(limit)),
            round: self.round.map(outdate),
            ..*self
        }
    }

    fn held_by(&self, token: Token) -> Option<Round> {
        self.round.filter(|round| round.id == token.round && round.holder == Some(token.holder))
    }
}
