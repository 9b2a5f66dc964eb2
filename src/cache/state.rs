//! The state machine of one key.
//!
//! A key holds up to four things, each with its own deadline: content, a round of loading, a
//! backoff and a floor. Nothing runs when a deadline passes. [`State::at`] drops what has lapsed, and every
//! other method expects a state that has been brought up to `now` that way.
//!
//! The round lives in the key, so whatever removes or overwrites the key ends the round, and a
//! value read from the database before that can no longer be stored. A lock that merely runs out
//! does not end it: otherwise a database slower than the lock would never fill the cache.

use super::answer::{Answer, Reading, Status};
use super::content::Content;
use super::floor::{Floor, Version};
use super::round::{Lease, Round};
use super::token::Token;
use crate::tag::TagInvalidation;
use crate::time::{Millis, time_left};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub content: Content,
    pub round: Option<Round>,
    /// No lock is granted before this time. Zero when there is no backoff.
    pub backoff_until: Millis,
    pub floor: Option<Floor>,
}

/// How a state is kept in the keyspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    NoKey,
    String,
    Entry,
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
            floor: self.floor.filter(|floor| floor.held_until > now || self.content.is_fresh(now)),
        }
    }

    /// When the last of it lapses, which is when the key expires.
    pub fn ends_at(&self) -> Millis {
        self.content
            .gone_at()
            .max(self.round.map_or(0, |round| round.closes_at))
            .max(self.backoff_until)
            .max(self.floor.map_or(0, |floor| floor.held_until))
    }

    /// Whether the key counts as missing, as it does when it holds only a floor.
    pub fn is_vacant(&self) -> bool {
        Self { floor: None, ..*self } == Self::default()
    }

    /// Whether it is fresh, and nobody is loading it or has lately tried to.
    pub fn is_at_rest(&self, now: Millis) -> bool {
        self.content.is_fresh(now) && self.round.is_none() && self.backoff_until == 0
    }

    pub fn floor_version(&self) -> Option<Version> {
        self.floor.map(|floor| floor.version)
    }

    pub fn form(&self) -> Form {
        match self.content {
            _ if self.round.is_some() || self.backoff_until != 0 || self.floor.is_some() => {
                Form::Entry
            }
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
            Some(round) if round.passes(now) && served.is_none() => {
                return Reading::Lockable { served };
            }
            Some(round) if round.is_locked(now) => Status::Busy.answer(round.lock_until - now),
            _ => return Reading::Lockable { served },
        };
        Reading::Settled(served.unwrap_or(obstacle))
    }

    /// Grants a token on a lockable key, in the open round if there is one. `new` supplies its
    /// bits. During a pass only a `refresh`, whose caller has a value to serve, takes the lock itself.
    pub fn lock(&self, new: Token, refresh: bool, lease: Lease, now: Millis) -> (Self, Token) {
        let round = self.round.unwrap_or(Round::open(new.round));
        let token = Token { round: round.id, ..new };
        if round.passes(now) && !refresh {
            return (self.with(round.shared(lease, now)), token.shared());
        }
        (self.with(round.leased(token.holder, lease, now)), token)
    }

    pub fn renew(&self, token: Token, lease: Lease, now: Millis) -> Option<Self> {
        let round = self.honouring(token)?;
        Some(self.with(if round.is_held_by(token) {
            round.leased(token.holder, lease, now)
        } else {
            round.shared(lease, now)
        }))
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
        let round = self.honouring(token)?;
        let backoff_until = self.backoff_until.max(now + backoff);
        let rest = Self { round: None, backoff_until, ..*self }.at(now);
        if rest.form() != Form::Entry && round.pass_until == 0 {
            return Some(rest);
        }
        Some(rest.with(round.released(token, late_fill, now)).at(now))
    }

    /// Gives the lock up because the result is not to be cached. For `window`, callers with nothing
    /// to serve load side by side, instead of waiting for a fill that will not come.
    pub fn pass(
        &self,
        token: Token,
        window: Millis,
        late_fill: Millis,
        now: Millis,
    ) -> Option<Self> {
        if window == 0 {
            return self.unlock(token, 0, late_fill, now);
        }
        let round = self.honouring(token)?.released(token, late_fill, now);
        let pass_until = round.pass_until.max(now + window);
        Some(self.with(Round { pass_until, ..round }.closing_at(pass_until)))
    }

    /// Raises the floor to `version`, and holds it until `time` if there is one. This comes before
    /// an invalidation, but not before its repeat.
    pub fn hold(&self, version: Option<Version>, time: Millis) -> Self {
        let held_until = self.floor.map_or(time, |floor| floor.held_until.max(time));
        let floor = version.max(self.floor_version()).map(|version| Floor { version, held_until });
        Self { floor, ..*self }
    }

    /// With a `window` of zero only a floor that is held is left. Otherwise the value stays, as stale,
    /// and so does the lock, so that a key invalidated faster than it loads still has one loader at a
    /// time.
    pub fn invalidate(&self, window: Millis, now: Millis) -> Self {
        self.invalidate_until(if window == 0 { 0 } else { now + window }).at(now)
    }

    /// The same for the end of a change, which if it `keeps` touches only the round.
    pub fn end_change(&self, window: Millis, keeps: bool, now: Millis) -> Self {
        let invalidated = self.invalidate(window, now);
        if keeps { Self { round: invalidated.round, ..*self }.at(now) } else { invalidated }
    }

    /// The same, with the time at which the window ends, or zero.
    pub fn invalidate_until(&self, limit: Millis) -> Self {
        if limit == 0 {
            return Self { floor: self.floor, ..Self::default() };
        }
        Self {
            content: self.content.outdated(self.content.gone_at().min(limit)),
            round: self.round.map(|round| round.outdated(limit)),
            ..*self
        }
    }

    /// What the invalidation of one of its tags has made of a key. This needs no clock, and so comes
    /// out the same on a replica.
    pub fn invalidate_by_tag(&self, by: TagInvalidation) -> Self {
        // The sweep does not store each repeat, so a stale entry's hold may be longer than it says.
        let is_stale = matches!(self.content, Content::Value { fresh_until: 0, .. });
        let floor = if is_stale { self.floor } else { self.at(by.at).floor };
        Self { floor, ..*self }.hold(None, by.held_until).invalidate_until(by.stale_until)
    }

    /// The round, if `token` may renew or release in it.
    fn honouring(&self, token: Token) -> Option<Round> {
        self.round.filter(|round| round.is_held_by(token) || round.is_shared_with(token))
    }

    fn with(&self, round: Round) -> Self {
        Self { round: Some(round), ..*self }
    }
}
