//! Comparing an audit's row with the cached one.

use crate::audit::{Mismatch, Suspect};
use crate::cache::{Content, Entry, Token};
use crate::engine::cache::store;
use crate::engine::change::fence;
use crate::engine::observe::families;
use crate::engine::state::Engine;
use crate::engine::stats::Stat;
use crate::host::{Key, KeyName};
use crate::key::TAGS;
use crate::observe::{Count, shortened};
use crate::time::{Millis, NEVER};

/// How often suspects are looked at while there are any.
const LOOK_EVERY: Millis = 100;

/// `row` and `tags` are about to replace what the key holds. Does nothing unless `token` is an audit's.
#[cold]
pub fn compare<'a>(
    engine: &Engine,
    name: KeyName,
    key: &'a impl Key,
    token: Token,
    row: Option<&[u8]>,
    tags: impl Iterator<Item = &'a [u8]>,
) -> Option<()> {
    let load = engine.loads.with(|loads| loads.get(token.holder.get()))?;
    let state = store::state(key, engine.host.now()).ok()?;
    let is_holder = state.round.is_some_and(|round| round.is_held_by(token));
    if !load.is_audit.get() || !is_holder || state.content == Content::Nothing {
        return None;
    }
    engine.stats.add(Stat::Audited, 1);
    families::count(engine, name, |counts| counts[Count::Audited] += 1);
    if store::value(key) != row {
        // A row that has left a list is among its old tags alone.
        let old_tags = key.native::<Entry>().and_then(|entry| entry.tags());
        let tags = tags.chain(old_tags.into_iter().flat_map(|tags| tags.names()));
        let tags = tags.map(|tag| fence::hash(engine, KeyName::new(TAGS, tag)));
        let suspect = Suspect {
            key: name.owned(),
            hashes: tags.chain([fence::hash(engine, name)]).collect(),
            since: load.began,
            found: engine.host.monotonic(),
        };
        engine.audit.findings.with(|findings| findings.suspect(suspect));
        engine.host.run_timer_by(engine.host.now() + LOOK_EVERY);
    }
    Some(())
}

/// The timer's job. Returns when it is next needed.
pub fn conclude(engine: &Engine, wall_clock: Millis) -> Millis {
    let findings = &engine.audit.findings;
    while let Some(Suspect { key, hashes, since, found }) =
        findings.with(|it| it.next_due(engine.host.monotonic()))
    {
        let has_changed = |&hash| engine.changes.with(|it| it.history.since(hash, since).is_some());
        if !hashes.iter().any(has_changed) {
            engine.stats.add(Stat::Mismatched, 1);
            families::count(engine, (&key).into(), |counts| counts[Count::Mismatched] += 1);
            findings.with(|it| it.add(Mismatch { db: key.db, key: shortened(&key.name), found }));
        }
    }
    if findings.with(|it| it.has_suspects()) { wall_clock + LOOK_EVERY } else { NEVER }
}
