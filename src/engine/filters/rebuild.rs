//! Replacing a filter while it stays in service.

use super::stored::{StoredFilter, discard};
use super::{limits, store};
use crate::bloom::{Filter, RebuildError, Spec};
use crate::error::{Error, Result};
use crate::host::{Counter, Ctx, EventClass, Str, Word};

/// Goes up whenever the server becomes a primary or a replica.
pub static ROLE_CHANGES: Counter = Counter::new();

/// The replacement scales as the filter in service does. Returns the token.
pub fn begin(ctx: &mut Ctx, name: &Str, spec: Spec) -> Result<u128> {
    let serving =
        ctx.write(name).expect::<StoredFilter>()?.map(|filter| filter.serving().expansion());
    let chain = limits::new_chain(Spec { expansion: serving.unwrap_or(spec.expansion), ..spec })?;
    let token = rand::random();
    if serving.is_some() {
        store::reshape(ctx, name, |filter| {
            filter.begin(chain, token, ROLE_CHANGES.get(), discard)
        })?;
    } else {
        store::create(ctx, name, Filter::first_load(chain, token, ROLE_CHANGES.get()));
    }
    Ok(token)
}

pub fn commit(ctx: &mut Ctx, name: &Str, token: Option<u128>) -> Result {
    end(ctx, name, |filter| {
        filter.commit(token.ok_or(RebuildError::NotOpen)?, ROLE_CHANGES.get(), discard)
    })
}

pub fn abort(ctx: &mut Ctx, name: &Str, token: Option<u128>) -> Result {
    if !end(ctx, name, |filter| filter.abort(token.ok_or(RebuildError::NotOpen)?, discard))? {
        ctx.write(name).delete();
        ctx.replicate(c"UNLINK", &[Word::Str(name)]);
        ctx.changed(name, EventClass::Generic, c"del");
    }
    Ok(())
}

fn end<T>(
    ctx: &mut Ctx,
    name: &Str,
    step: impl FnOnce(&mut Filter) -> std::result::Result<T, RebuildError>,
) -> Result<T> {
    store::reshape(ctx, name, step)?.unwrap_or(Err(RebuildError::NotOpen)).map_err(|error| {
        Error::new(match error {
            RebuildError::NotOpen => "ERR this token's rebuild is not the open one",
            RebuildError::Failed => {
                "ERR the replacement had to refuse an add: BEGIN again, with more capacity or memory"
            }
            RebuildError::Interrupted => {
                "ERR a restart, failover or move may have cost the rebuild some adds: BEGIN again"
            }
        })
    })
}
