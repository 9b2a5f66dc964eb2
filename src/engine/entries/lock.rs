//! Renewing a lock and giving it up, also on behalf of a waiter that died before it got its token.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{DbKey, Token};
use crate::engine::timer::{PAUSE_RETRY, WriteAccess};
use crate::engine::{loads, settings};
use crate::error::Result;
use crate::gate::Outcome;
use crate::host::{self, Ctx, Global, OwnedStr, Str};
use crate::syntax::Release;
use crate::time::{Millis, NEVER};

/// Returns whether the token still holds the lock.
pub fn renew(ctx: &mut Ctx, name: &Str, token: Option<Token>, ttl: Option<Millis>) -> Result<bool> {
    let (lease, now) = (settings::lease(ttl), host::now());
    let renewed = store::update(ctx, name, |key| {
        let state = store::state(key, now)?;
        let renewed = token.and_then(|token| state.renew(token, lease, now));
        Ok(renewed.map(|state| Change::keeping_value(state, KeyspaceEvent::Renew)))
    })?;
    if let Some(token) = token.filter(|_| renewed) {
        loads::renewed(name, token, lease.ttl);
    }
    Ok(renewed)
}

/// Returns whether the token still held the lock.
pub fn unlock(ctx: &mut Ctx, name: &Str, token: Option<Token>, how: Release) -> Result<bool> {
    let (outcome, backoff) = match how {
        Release::Done => (Outcome::Succeeded, 0),
        Release::Failed { backoff } => {
            (Outcome::Failed, backoff.unwrap_or_else(|| settings::BACKOFF.get()))
        }
    };
    loads::given_back(token, outcome);
    release(ctx, name, token, backoff, host::now())
}

fn release(
    ctx: &mut Ctx,
    name: &Str,
    token: Option<Token>,
    backoff: Millis,
    now: Millis,
) -> Result<bool> {
    store::update(ctx, name, |key| {
        let state = store::state(key, now)?;
        let unlocked =
            token.and_then(|token| state.unlock(token, backoff, settings::LATE_FILL.get(), now));
        Ok(unlocked.map(|state| Change::keeping_value(state, KeyspaceEvent::Unlock)))
    })
}

static UNDELIVERED: Global<Vec<(DbKey, Token)>> = Global::new(Vec::new());

/// Notes a lock whose token reached nobody, so that the next waiter need not sit it out.
pub fn note_undelivered(key: DbKey, token: Token) {
    loads::given_back(Some(token), Outcome::Cancelled);
    UNDELIVERED.with(|locks| locks.push((key, token)));
    host::run_timer_by(0);
}

/// Returns when it is next needed.
pub fn release_undelivered(ctx: &mut Ctx, access: WriteAccess, now: Millis) -> Millis {
    if access == WriteAccess::Paused {
        return if UNDELIVERED.with(|locks| locks.is_empty()) { NEVER } else { now + PAUSE_RETRY };
    }
    for (key, token) in UNDELIVERED.with(std::mem::take) {
        if access == WriteAccess::Allowed {
            ctx.select(key.db);
            // An error means that the key is of another type by now, and the lock is gone with it.
            let _ = release(ctx, &OwnedStr::new(&key.name), Some(token), 0, now);
        }
    }
    NEVER
}
