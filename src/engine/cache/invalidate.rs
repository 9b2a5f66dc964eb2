//! Invalidating a key.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::State;
use crate::engine::{Engine, memory};
use crate::error::{Error, Result};
use crate::host::{Context, KeyName};
use crate::syntax::Invalidation;
use crate::time::Millis;

pub struct Invalidated {
    pub existed: bool,
    /// An error if there was no memory for the floor.
    pub floor_kept: Result,
}

/// Deletes the key or turns it stale, and holds its floor.
pub fn invalidate(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &Invalidation,
    now: Millis,
) -> Result<Invalidated> {
    let full = options.version.is_some() && memory::is_full(ctx);
    let held_until = now + options.hold.unwrap_or(engine.settings.version_hold.get());
    let mut floor_kept = Ok(());
    let existed = change(engine, ctx, name, now, |state| {
        // A key that has a floor takes no more memory for a higher one.
        if full && state.floor.is_none() && held_until > now {
            floor_kept =
                Err(Error::new("OOM invalidated, but there is no memory to keep the floor"));
            return state.invalidate(options.stale, now);
        }
        state.hold(options.version, held_until).invalidate(options.stale, now)
    })?;
    Ok(Invalidated { existed, floor_kept })
}

/// A repeat does not prolong the hold.
pub fn repeat(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    window: Millis,
    now: Millis,
) -> Result {
    change(engine, ctx, name, now, |state| state.invalidate(window, now)).map(drop)
}

/// Returns whether the key existed.
fn change(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    now: Millis,
    rule: impl FnOnce(&State) -> State,
) -> Result<bool> {
    let key = ctx.write(name);
    let state = store::state(&key, now)?;
    let invalidated = rule(&state);
    // A hot key is invalidated many times for each fill, and only the first changes anything.
    let unchanged = invalidated != State::default()
        && store::entry(&key)?
            .is_some_and(|entry| !entry.awaits_sweep() && entry.state() == invalidated);
    if !unchanged {
        store::put(
            engine,
            key,
            name,
            Change::keeping_value(invalidated, KeyspaceEvent::Invalidate),
        )?
        .publish(engine, ctx, name);
    }
    Ok(!state.is_vacant())
}
