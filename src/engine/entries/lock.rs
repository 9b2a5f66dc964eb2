//! Renewing a lock and giving it up, also on behalf of a waiter that died before it got its token.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{DbKey, State, Token};
use crate::engine::loads::{self, Load};
use crate::engine::settings;
use crate::engine::timer::{PAUSE_RETRY, WriteAccess};
use crate::error::Result;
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
    if let Some(token) = token {
        loads::renewed(Load { db: ctx.db(), name, token }, lease.ttl, renewed, now);
    }
    Ok(renewed)
}

/// Returns whether the token still held the lock.
pub fn unlock(ctx: &mut Ctx, name: &Str, token: Option<Token>, how: Release) -> Result<bool> {
    let now = host::now();
    let released = release(ctx, name, token, how, now);
    if let Some(token) = token {
        loads::unlocked(Load { db: ctx.db(), name, token }, how, released == Ok(true), now);
    }
    released
}

fn release(
    ctx: &mut Ctx,
    name: &Str,
    token: Option<Token>,
    how: Release,
    now: Millis,
) -> Result<bool> {
    let late_fill = settings::LATE_FILL.get();
    let released = |state: State, token| match how {
        Release::Done => state.unlock(token, 0, late_fill, now),
        Release::Failed { backoff } => {
            state.unlock(token, backoff.unwrap_or(settings::BACKOFF.get()), late_fill, now)
        }
        Release::Pass { window } => {
            state.pass(token, window.unwrap_or(settings::PASS.get()), late_fill, now)
        }
    };
    store::update(ctx, name, |key| {
        let state = store::state(key, now)?;
        let released = token.and_then(|token| released(state, token));
        Ok(released.map(|state| Change::keeping_value(state, KeyspaceEvent::Unlock)))
    })
}

static UNDELIVERED: Global<Vec<(DbKey, Token)>> = Global::new(Vec::new());

/// Notes a lock whose token reached nobody, so that the next waiter need not sit it out.
pub fn note_undelivered(key: DbKey, token: Token) {
    let name = OwnedStr::new(&key.name);
    loads::undelivered(Load { db: key.db, name: &name, token });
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
            let _ = release(ctx, &OwnedStr::new(&key.name), Some(token), Release::Done, now);
        }
    }
    NEVER
}
