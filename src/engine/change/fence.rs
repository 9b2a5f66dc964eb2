//! Judges a fill by all that has happened to its key and its tags, apart from what has reached its
//! round. Keys go by their names alone, as a command filter is not told the database.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cache::Token;
use crate::change::{COARSE, coarse_name};
use crate::engine::{Engine, Stat};
use crate::host::KeyName;
use crate::key::{DbKey, TAGS};
use crate::stamp::Stamp;
use crate::time::Millis;

pub fn hash(engine: &Engine, name: KeyName) -> u64 {
    xxh3_64_with_seed(name.bytes(), engine.seed ^ u64::from(name.db == TAGS))
}

/// The history is kept from the first command that needs it.
pub fn keep_history(engine: &Engine) {
    if !engine.changes.with(|changes| changes.history.is_kept()) {
        engine.changes.with(|changes| changes.history.begin(engine.moment()));
        engine.host.watch_commands(true);
    }
}

/// A key or a tag has changed. A `window` of zero deletes.
#[inline]
pub fn note(engine: &Engine, name: KeyName, window: Millis) {
    engine.changes.with(|changes| {
        if changes.history.is_kept() {
            changes.history.note(hash(engine, name), engine.moment(), window);
        }
    });
}

/// Every key and tag whose name begins with `prefix` has changed.
pub fn note_prefix(engine: &Engine, prefix: &[u8]) {
    keep_history(engine);
    engine.changes.with(|changes| changes.history.note_prefix(prefix, engine.moment()));
}

/// Anything may have changed, for all that this node knows.
pub fn note_all(engine: &Engine) {
    engine.changes.with(|changes| {
        if changes.history.is_kept() {
            changes.history.begin(engine.moment());
        }
    });
}

/// The shortest `STALE` window of the changes after `view`, or zero for a deletion.
pub fn changed_since(engine: &Engine, name: KeyName, view: Stamp) -> Option<Millis> {
    engine.changes.with(|changes| match changes.history.prefix_since(name.bytes(), view) {
        true => Some(0),
        false => changes.history.since(hash(engine, name), view),
    })
}

/// The same for the changes that are open, and the coarse ones that were after `view`.
pub fn changing(engine: &Engine, name: KeyName, view: impl FnOnce() -> Stamp) -> Option<Millis> {
    engine.changes.with(|changes| {
        if changes.open.is_empty() && changes.coarse_closed.is_empty() {
            return None;
        }
        let coarse = coarse_name(name.bytes());
        if changes.coarse_closed.get(&coarse).is_some_and(|&closed| closed > view()) {
            return Some(0);
        }
        let keys = [engine.filed(name), DbKey::new(COARSE, &coarse)];
        keys.iter().flat_map(|key| changes.open.of(key)).map(|change| change.stale).min()
    })
}

/// If the fill may be an old row, returns until when it may be kept as stale: zero for not at all.
#[inline]
pub fn judge<'a>(
    engine: &Engine,
    key: KeyName<'a>,
    tags: impl Iterator<Item = &'a [u8]> + Clone,
    token: Token,
    lag: Millis,
    now: Millis,
) -> Option<Millis> {
    // A token from another node or from a file is as old as can be.
    let view = || {
        let granted = engine.loads.with(|loads| loads.stamps.sealed_at(token.holder.get()));
        granted.unwrap_or_default().earlier_by(lag)
    };
    let names = [key].into_iter().chain(tags.clone().map(|tag| KeyName::new(TAGS, tag)));
    let ends = |window, from: Millis| if window == 0 { 0 } else { from + window };
    let open = names.clone().filter_map(|name| changing(engine, name, view)).min();
    let mut past = None;
    if lag > 0 {
        keep_history(engine);
        let view = view();
        // The history does not say when each change came, so its window runs from the view's start.
        past = (names.filter_map(|name| changed_since(engine, name, view)).min())
            .map(|window| ends(window, now - (engine.host.monotonic() - view.time())));
    }
    engine.stats.add(Stat::FillsInChange, open.is_some().into());
    engine.stats.add(Stat::FillsLagging, (past.is_some() && open.is_none()).into());
    let in_round =
        tags.clone().next().and_then(|_| engine.tags.with(|all| all.fence(token.round, tags)));
    [open.map(|window| ends(window, now)), past, in_round].into_iter().flatten().min()
}
