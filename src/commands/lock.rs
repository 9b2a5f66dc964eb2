//! `CACHE.RENEW` and `CACHE.UNLOCK`, and the locks of waiters that died on being promoted.

use super::background::{self, Footing, PAUSE_RETRY};
use super::store::{self, Change, Happening};
use super::{gates, settings};
use crate::cache::{Place, Token};
use crate::error::Result;
use crate::gate::Outcome;
use crate::host::{self, Argv, Ctx, Global, OwnedStr, Str};
use crate::syntax::duration::LOCK_TTL;
use crate::syntax::{Args, Release};
use crate::time::{Millis, NEVER};

pub fn renew(ctx: &mut Ctx, argv: Argv) -> Result {
    let token = take_token(ctx, argv);
    let mut args = Args::new(&argv[3..]);
    let lease = settings::lease(args.optional_duration(&LOCK_TTL)?);
    args.finish()?;
    let now = host::now();
    let renewed = store::update(ctx, argv[1], |key| {
        let state = store::state(key, now)?;
        let renewed = token.and_then(|token| state.renew(token, lease, now));
        Ok(renewed.map(|state| Change::keeping_value(state, Happening::Renew)))
    })?;
    if let Some(token) = token.filter(|_| renewed) {
        gates::renew(argv[1], token, lease.ttl);
    }
    ctx.reply().int(renewed.into());
    Ok(())
}

pub fn unlock(ctx: &mut Ctx, argv: Argv) -> Result {
    let token = take_token(ctx, argv);
    let (outcome, backoff) = match Release::parse(&argv[3..])? {
        Release::Done => (Outcome::Succeeded, 0),
        Release::Failed { backoff } => {
            (Outcome::Failed, backoff.unwrap_or_else(|| settings::BACKOFF.get()))
        }
    };
    gates::end(token, outcome);
    let released = release(ctx, argv[1], token, backoff, host::now())?;
    ctx.reply().int(released.into());
    Ok(())
}

fn take_token(ctx: &Ctx, argv: Argv) -> Option<Token> {
    ctx.redact(2);
    Token::parse(argv[2].bytes())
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
        Ok(unlocked.map(|state| Change::keeping_value(state, Happening::Unlock)))
    })
}

static ORPHANS: Global<Vec<(Place, Token)>> = Global::new(Vec::new());

/// Notes a lock whose token reached nobody, so that the next waiter need not sit it out.
pub fn orphan(place: Place, token: Token) {
    gates::end(Some(token), Outcome::Cancelled);
    ORPHANS.with(|orphans| orphans.push((place, token)));
    background::run_by(0);
}

/// Returns when it is next needed.
pub fn release_orphans(ctx: &mut Ctx, footing: Footing, now: Millis) -> Millis {
    if footing == Footing::Paused {
        return if ORPHANS.with(|orphans| orphans.is_empty()) { NEVER } else { now + PAUSE_RETRY };
    }
    for (place, token) in ORPHANS.with(std::mem::take) {
        if footing == Footing::Writable {
            ctx.select(place.db);
            // An error means that the key is of another type by now, and the lock is gone with it.
            let _ = release(ctx, &OwnedStr::new(&place.key), Some(token), 0, now);
        }
    }
    NEVER
}
