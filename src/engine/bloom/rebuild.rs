//! Replacing a filter while it stays in service.

use super::stored::{StoredFilter, discard};
use super::{limits, store};
use crate::bloom::{Filter, RebuildError, Spec};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::host::{Context, EventClass, Key, KeyMut, KeyName};

/// The replacement scales as the filter in service does. Returns the token.
pub fn begin(engine: &Engine, ctx: &mut impl Context, name: KeyName, spec: Spec) -> Result<u128> {
    let serving =
        ctx.write(name).expect::<StoredFilter>()?.map(|filter| filter.serving().expansion());
    let chain =
        limits::new_chain(engine, Spec { expansion: serving.unwrap_or(spec.expansion), ..spec })?;
    let token = u128::from(engine.random()) << 64 | u128::from(engine.random());
    if serving.is_some() {
        store::reshape(engine, ctx, name, |filter| {
            filter.begin(chain, token, engine.filters.role_changes.get(), discard)
        })?;
    } else {
        store::create(
            engine,
            ctx,
            name,
            Filter::first_load(chain, token, engine.filters.role_changes.get()),
        );
    }
    Ok(token)
}

pub fn commit(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    token: Option<u128>,
) -> Result {
    end(engine, ctx, name, |filter| {
        filter.commit(
            token.ok_or(RebuildError::NotOpen)?,
            engine.filters.role_changes.get(),
            discard,
        )
    })
}

pub fn abort(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    token: Option<u128>,
) -> Result {
    if !end(engine, ctx, name, |filter| filter.abort(token.ok_or(RebuildError::NotOpen)?, discard))?
    {
        ctx.write(name).delete();
        ctx.replicate(c"UNLINK", name, &[]);
        ctx.changed(name, EventClass::Generic, c"del");
    }
    Ok(())
}

fn end<T>(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    step: impl FnOnce(&mut Filter) -> std::result::Result<T, RebuildError>,
) -> Result<T> {
    store::reshape(engine, ctx, name, step)?.unwrap_or(Err(RebuildError::NotOpen)).map_err(|error| {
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
