//! Renewing a lock and giving it up, also on behalf of a waiter that died before it got its token.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Content, State, Token};
use crate::engine::audit::judge;
use crate::engine::timer::{PAUSE_RETRY, WriteAccess};
use crate::engine::{Engine, load};
use crate::error::Result;
use crate::host::{Call, Context, KeyName};
use crate::syntax::Release;
use crate::time::{Millis, NEVER};

/// Returns whether the token still holds the lock.
pub fn renew(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    token: Option<Token>,
    ttl: Option<Millis>,
) -> Result<bool> {
    let (lease, now) = (engine.settings.lease(ttl), engine.host.now());
    let renewed = store::update(engine, call, name, now, |state| {
        Some(Change::keeping_value(state.renew(token?, lease, now)?, KeyspaceEvent::Renew))
    })?;
    if let Some(token) = token {
        load::renewed(engine, name, token, lease.ttl, renewed.then(|| call.client_id()));
    }
    Ok(renewed)
}

/// Returns whether the token still held the lock.
pub fn unlock(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    token: Option<Token>,
    how: Release,
) -> Result<bool> {
    if let Some(token) = token.filter(|_| how.drops && engine.audit.is_on()) {
        judge::compare(engine, name, &ctx.write(name), token, None, std::iter::empty());
    }
    let released = release(engine, ctx, name, token, how, engine.host.now());
    if let Some(token) = token {
        load::unlocked(engine, name, token, how, released == Ok(true));
    }
    released
}

fn release(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    token: Option<Token>,
    how: Release,
    now: Millis,
) -> Result<bool> {
    let (settings, late_fill) = (&engine.settings, engine.settings.late_fill.get());
    let released = |mut state: State, token| {
        if how.drops {
            state = State { content: Content::Nothing, ..state }.at(now);
        }
        let backoff = how.failed.map_or(0, |backoff| backoff.unwrap_or(settings.backoff.get()));
        match how.pass {
            Some(window) => {
                state.pass(token, window.unwrap_or(settings.pass.get()), late_fill, now)
            }
            None => state.unlock(token, backoff, late_fill, now),
        }
    };
    store::update(engine, ctx, name, now, |state| {
        Some(Change::keeping_value(released(state, token?)?, KeyspaceEvent::Unlock))
    })
}

/// The timer's job. Returns when it is next needed.
pub fn release_undelivered(
    engine: &Engine,
    ctx: &mut impl Context,
    access: WriteAccess,
    now: Millis,
) -> Millis {
    if access == WriteAccess::Paused {
        return if engine.waiters.with(|it| it.undelivered.is_empty()) {
            NEVER
        } else {
            now + PAUSE_RETRY
        };
    }
    for (key, token) in engine.waiters.with(|waiters| std::mem::take(&mut waiters.undelivered)) {
        if access == WriteAccess::Allowed {
            // An error means that the key is of another type by now, and the lock is gone with it.
            let _ = release(engine, ctx, (&key).into(), Some(token), Release::default(), now);
        }
    }
    NEVER
}
