//! Invalidating a key, and the hold of its floor:
//!
//! ```text
//! CACHE.APPLY key hold.1 until        the key is in a hold, and its floor could not be kept
//! ```

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Floor, State};
use crate::engine::change::{fence, open};
use crate::engine::effects::APPLY;
use crate::engine::{Engine, Stat, memory};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, KeyName, Word};
use crate::load::key_hash;
use crate::syntax::{Invalidation, Step};
use crate::time::Millis;

pub const HOLD_EFFECT: &[u8] = b"hold.1";

/// Deletes the key or turns it stale, holds its floor, and opens or closes a change. Returns whether
/// the key existed.
pub fn invalidate(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &Invalidation,
    now: Millis,
) -> Result<bool> {
    let is_full = options.version.is_some() && memory::is_full(ctx);
    let until = now + options.hold.unwrap_or(engine.settings.version_hold.get());
    // Once a change has timed out or been lost, an old row may have been stored.
    let keeps = options.keep
        && matches!(options.step, Some(Step::Close(id)) if open::keeps(engine, name, id));
    let mut lost = None;
    let existed = change(engine, ctx, name, now, |state| {
        let held = state.hold(options.version, until).end_change(options.stale, keeps, now);
        let alone = |state: &State| state.floor.filter(|_| state.is_vacant());
        let has_room = |floor: Floor| {
            let limit = memory::bytes(engine, &engine.settings.maxmemory_floors);
            engine.holds.with(|holds| {
                alone(state).inspect(|old| holds.release(name.bytes().len(), old.held_until));
                holds.admit(name.bytes().len(), floor.held_until, limit, now)
            })
        };
        let is_lost = is_full && state.floor.is_none() && held.floor.is_some()
            || !alone(&held).is_none_or(has_room);
        lost = held.floor.filter(|_| is_lost);
        if is_lost { State { floor: None, ..held } } else { held }
    })?;
    // An earlier invalidation's hold may be the longer one.
    if let Some(Floor { held_until, .. }) = lost {
        lose_floor(engine, name, held_until);
        ctx.replicate(APPLY, name, &[Word::Bytes(HOLD_EFFECT), Word::Int(held_until)]);
    }
    open::step(engine, ctx, name, options, now);
    Ok(existed)
}

/// For a repeat, or a change that closes by itself. Neither prolongs the hold.
pub fn again(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    window: Millis,
    keeps: bool,
    now: Millis,
) -> Result {
    fence::note(engine, name, window);
    change(engine, ctx, name, now, |state| state.end_change(window, keeps, now)).map(drop)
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
        && store::entry(&key)?.map_or(invalidated == state, |entry| {
            !entry.awaits_sweep() && entry.state() == invalidated
        });
    if !unchanged {
        let change = Change::keeping_value(invalidated, KeyspaceEvent::Invalidate);
        store::put(engine, key, name, change)?.publish(engine, ctx, name);
    }
    Ok(!state.is_vacant())
}

fn lose_floor(engine: &Engine, name: KeyName, until: Millis) {
    engine.stats.add(Stat::FloorsLost, 1);
    engine.holds.with(|holds| holds.lose(key_hash(0, name.bytes()), until));
}

pub fn apply_hold(engine: &Engine, name: KeyName, args: &[impl Argument]) -> Result {
    let until = if let [until] = args { until.text().integer() } else { None };
    lose_floor(engine, name, until.ok_or_else(|| Error::damaged("hold"))?);
    Ok(())
}

/// An entry with this floor is leaving its key. The server does not say whether by eviction, which
/// reaches a replica as `DEL`, so the hold is kept wherever it may be that.
pub(super) fn floor_removed(engine: &Engine, name: KeyName, floor: Floor) {
    if floor.held_until > engine.host.now() {
        let flags = engine.host.flags();
        if flags.evicts() && flags.nearly_full() || flags.replica() || flags.loading() {
            lose_floor(engine, name, floor.held_until);
        }
    }
}

/// Until when the key may be in a hold whose floor is lost.
#[inline]
pub(super) fn lost_hold(engine: &Engine, name: KeyName, now: Millis) -> Option<Millis> {
    engine.holds.with(|holds| holds.lost_until(|| key_hash(0, name.bytes()), now))
}
