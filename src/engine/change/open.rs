//! `OPEN` and `CLOSE`, for a key or a tag. The invalidation that goes with each is the caller's job.

use super::{fence, stored};
use crate::change::{COARSE, Change, ChangeId, Opened, coarse_name};
use crate::engine::{Engine, Stat, memory};
use crate::host::{Context, KeyName};
use crate::key::DbKey;
use crate::syntax::{Invalidation, Step};
use crate::time::Millis;

/// Takes the step, if there is one, and notes the change in the history.
pub fn step(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &Invalidation,
    now: Millis,
) {
    match options.step {
        Some(Step::Open { id, time }) => {
            // The clock is rounded down, and a change must not close early.
            let (closes_at, stale, keeps) = (now + time + 1, options.stale, options.keep);
            return open(
                engine,
                ctx,
                name,
                Change { id, closes_at, stale, keeps, opened: Opened::default() },
            );
        }
        Some(Step::Close(id)) => _ = close(engine, ctx, name, id),
        None => {}
    }
    fence::note(engine, name, options.stale);
}

fn open(engine: &Engine, ctx: &mut impl Context, name: KeyName, new: Change) {
    fence::keep_history(engine);
    let (key, bytes) =
        (engine.filed(name), memory::bytes(engine, &engine.settings.maxmemory_changes));
    let (has_room, earlier) = engine.changes.with(|changes| {
        let earlier = changes.open.of(&key).iter().find(|change| change.id == new.id);
        (changes.open.has_room_for(&key, new.id, bytes), earlier.map(|change| change.opened))
    });
    // Prolonging a change must not hide another that has come since it opened.
    let overtaken = earlier.filter(|it| fence::changed_since(engine, name, it.last).is_some());
    let after = engine.changes.with(|changes| changes.history.last(fence::hash(engine, name)));
    fence::note(engine, name, new.stale);
    let coarse = coarse_name(name.bytes());
    let (key, name, new) = if has_room {
        let last = engine.loads.with(|loads| loads.stamps.last());
        let opened = earlier.unwrap_or(Opened { after, first: last, last });
        let opened = overtaken.unwrap_or(Opened { last, ..opened });
        (key, name, Change { opened, ..new })
    } else {
        engine.stats.add(Stat::ChangesCoarse, 1);
        let change = Change { closes_at: new.closes_at, ..Change::default() };
        (DbKey::new(COARSE, &coarse), KeyName::new(COARSE, &coarse), change)
    };
    let change = engine.changes.with(|changes| changes.open.open(key, new));
    stored::replicate(ctx, name, &change.encode());
    engine.host.run_timer_by(change.closes_at);
}

pub fn close(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    id: ChangeId,
) -> Option<Change> {
    let change = stored::remove(engine, name, id)?;
    stored::replicate(ctx, name, &id.0.to_le_bytes());
    Some(change)
}

/// Closes a change for a write. Returns whether nothing else has happened to its key, or to the
/// write's tags, since it opened, or in the lag before that.
pub fn close_for_write<'a>(
    engine: &Engine,
    ctx: &mut impl Context,
    key: KeyName<'a>,
    tags: impl Iterator<Item = KeyName<'a>>,
    id: ChangeId,
    lag_micros: i64,
) -> bool {
    let Some(Change { opened, .. }) = close(engine, ctx, key, id) else { return false };
    let is_unchanged = |name, since| {
        fence::changed_since(engine, name, since)
            .or(fence::changing(engine, name, || since))
            .is_none()
    };
    if lag_micros == 0 {
        return [key].into_iter().chain(tags).all(|name| is_unchanged(name, opened.last));
    }
    // In the history, the change's own opening hides the earlier changes of its key.
    let view = opened.first.earlier_by_micros(lag_micros);
    opened.after <= view
        && !engine.changes.with(|changes| changes.history.prefix_since(key.bytes(), view))
        && fence::changing(engine, key, || view).is_none()
        && is_unchanged(key, opened.last)
        && tags.into_iter().all(|tag| is_unchanged(tag, view))
}

/// Whether a change is open, and was opened with `KEEP`.
pub fn keeps(engine: &Engine, name: KeyName, id: ChangeId) -> bool {
    let is_it = |change: &Change| change.id == id && change.keeps;
    engine.changes.with(|changes| changes.open.of(&engine.filed(name)).iter().any(is_it))
}

pub fn count(engine: &Engine, name: KeyName) -> usize {
    engine.changes.with(|changes| changes.open.of(&engine.filed(name)).len())
}
