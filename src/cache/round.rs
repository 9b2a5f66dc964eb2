//! A round of loading: from a key's first lock until it is written or removed.

use std::num::NonZeroU64;

use super::token::Token;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub id: u64,
    /// The latest holder, even after its lock ran out, until it unlocks.
    pub holder: Option<NonZeroU64>,
    pub lock_until: Millis,
    pub closes_at: Millis,
    /// Set by a soft invalidation: the round's fill is stale, and is kept until then.
    pub outdated_until: Option<Millis>,
    /// Until then the lock is not exclusive. Zero if the round has never had a pass.
    pub pass_until: Millis,
}

/// The terms of a lock.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub ttl: Millis,
    /// How long the round stays open after the lock has ended.
    pub late_fill: Millis,
}

impl Round {
    pub(super) fn open(id: u64) -> Self {
        Self { id, holder: None, lock_until: 0, closes_at: 0, outdated_until: None, pass_until: 0 }
    }

    /// Whether its holder let the lock's time end without a word.
    pub fn ran_out(&self, now: Millis) -> bool {
        self.holder.is_some() && self.lock_until <= now
    }

    pub fn is_locked(&self, now: Millis) -> bool {
        self.holder.is_some() && self.lock_until > now
    }

    pub fn passes(&self, now: Millis) -> bool {
        self.pass_until > now
    }

    pub fn is_held_by(&self, token: Token) -> bool {
        self.id == token.round && self.holder == Some(token.holder)
    }

    pub(super) fn is_shared_with(&self, token: Token) -> bool {
        self.id == token.round && self.pass_until != 0 && token.is_shared()
    }

    /// Its fill is stale, and is kept until `limit` at the latest.
    pub(super) fn outdated(self, limit: Millis) -> Self {
        Self {
            outdated_until: Some(self.outdated_until.map_or(limit, |until| until.min(limit))),
            ..self
        }
    }

    pub(super) fn leased(self, holder: NonZeroU64, lease: Lease, now: Millis) -> Self {
        let lock_until = now + lease.ttl;
        Self { holder: Some(holder), lock_until, ..self }.closing_at(lock_until + lease.late_fill)
    }

    /// Stays open for one more token of a pass.
    pub(super) fn shared(self, lease: Lease, now: Millis) -> Self {
        self.closing_at(now + lease.ttl + lease.late_fill)
    }

    /// Without the lock, if `token` holds that.
    pub(super) fn released(self, token: Token, late_fill: Millis, now: Millis) -> Self {
        if !self.is_held_by(token) {
            return self;
        }
        let lock_until = self.lock_until.min(now);
        Self { holder: None, lock_until, ..self }.closing_at(lock_until + late_fill)
    }

    /// After a pass, tokens may be out that the round does not know, so it never closes sooner.
    pub(super) fn closing_at(self, time: Millis) -> Self {
        Self {
            closes_at: if self.pass_until == 0 { time } else { time.max(self.closes_at) },
            ..self
        }
    }
}
