//! `CACHE.INVALIDATE`.

use super::repeats;
use super::store::{self, Change, Happening};
use crate::cache::Repeat;
use crate::error::Result;
use crate::host::{self, Argv, Ctx, Kind, Str};
use crate::syntax::Invalidation;
use crate::time::Millis;

pub fn invalidate(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = Invalidation::parse(&argv[2..])?;
    let now = host::now();
    let existed = invalidate_key(ctx, argv[1], options.stale, now)?;
    if let Some(delay) = options.again {
        // The clock is rounded down, and a repeat must not come early.
        repeats::add(ctx, argv[1], Repeat { due: now + delay + 1, stale: options.stale });
    }
    ctx.reply().int(existed.into());
    Ok(())
}

/// Returns whether the key existed.
pub fn invalidate_key(ctx: &mut Ctx, name: &Str, window: Millis, now: Millis) -> Result<bool> {
    let mut existed = false;
    store::update(ctx, name, |key| {
        existed = key.kind() != Kind::Missing;
        let invalidated = store::state(key, now)?.invalidate(window, now);
        // A hot key is invalidated many times for each fill, and only the first changes anything.
        let unchanged =
            store::entry(key)?.is_some_and(|entry| entry.state() == invalidated) && window > 0;
        Ok((!unchanged).then(|| Change::keeping_value(invalidated, Happening::Invalidate)))
    })?;
    Ok(existed)
}
