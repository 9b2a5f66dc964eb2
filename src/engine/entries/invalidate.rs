//! Invalidating a key.

use super::store::{self, Change, KeyspaceEvent};
use crate::error::Result;
use crate::host::{Ctx, Kind, Str};
use crate::time::Millis;

/// Deletes the key or, given a `window`, turns it stale. Returns whether it existed.
pub fn invalidate(ctx: &mut Ctx, name: &Str, window: Millis, now: Millis) -> Result<bool> {
    let mut existed = false;
    store::update(ctx, name, |key| {
        existed = key.kind() != Kind::Missing;
        let invalidated = store::state(key, now)?.invalidate(window, now);
        // A hot key is invalidated many times for each fill, and only the first changes anything.
        let unchanged =
            store::entry(key)?.is_some_and(|entry| entry.state() == invalidated) && window > 0;
        Ok((!unchanged).then(|| Change::keeping_value(invalidated, KeyspaceEvent::Invalidate)))
    })?;
    Ok(existed)
}
