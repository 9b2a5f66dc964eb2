//! Entries that come as a record: from an effect, a file, `RESTORE` or a slot's migration.

use super::effect::KeyspaceEvent;
use super::store;
use crate::cache::record::{self, Decoded};
use crate::cache::{Content, Entry, State};
use crate::engine::Engine;
use crate::engine::tag::{imports, index};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, EventClass, KeyName};
use crate::tag::{TagInvalidation, TagSet};
use crate::time::NEVER;

pub(super) fn decode(record: &[u8]) -> Result<Decoded<'_>> {
    record::decode(record).ok_or_else(|| Error::damaged("entry"))
}

/// How a record has come.
#[derive(Clone, Copy)]
pub(super) struct Route {
    /// It may have missed invalidations that this node has had. The effects from a primary or in an
    /// AOF have not, as they come in order with those.
    pub out_of_order: bool,
    /// It is a copy of a whole key, whose expiry knows nothing of the invalidation of a tag.
    pub is_copy: bool,
}

/// Makes the entry for a record, with the tags that it names or else those that it `keeps`.
pub(super) fn entry(
    engine: &Engine,
    Decoded { mut state, tagged }: Decoded,
    keeps: Option<TagSet>,
    route: Route,
    key: Option<KeyName>,
) -> Entry {
    let Some(tagged) = tagged else {
        // A copy of a copy that the sweep had yet to visit has lost its tags with its value.
        if let Some(key) = key.filter(|_| route.is_copy && state == State::default()) {
            index::add_arrival(engine, key);
        }
        return Entry::from(&state);
    };
    let tags =
        keeps.unwrap_or_else(|| engine.tags.with(|all| all.attach(tagged.names.iter().copied())));
    let missed = route
        .out_of_order
        .then(|| index::invalidated_since(engine, &tagged, tags.names()))
        .flatten();
    if let Some(stale_until) = missed {
        let hold = TagInvalidation::new(0, engine.settings.version_hold.get(), engine.host.now());
        state = state.invalidate_by_tag(TagInvalidation { stale_until, ..hold });
    }
    let invalidated =
        matches!(state.content, Content::Nothing | Content::Value { fresh_until: 0, .. });
    if let Some(key) = key.filter(|_| missed.is_some() || (route.is_copy && invalidated)) {
        index::add_arrival(engine, key);
    }
    Entry::new(&state, Some(tags))
}

/// Replays an entry's effect.
pub fn apply(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    args: &[impl Argument],
) -> Result {
    let damaged = || Error::damaged("entry");
    let [event, record, expiry, value @ ..] = args else { return Err(damaged()) };
    let event = KeyspaceEvent::named(event.bytes()).ok_or_else(damaged)?;
    let (record, expiry) = (
        decode(record.bytes())?,
        expiry.text().integer().filter(|&expiry| expiry > 0).ok_or_else(damaged)?,
    );
    // A primary gets effects only from the source of an atomic slot migration.
    let out_of_order =
        record.tagged.is_some() && !ctx.flags().loading() && !engine.host.is_replica();
    let route = Route { out_of_order, is_copy: expiry == NEVER && event == KeyspaceEvent::Set };
    record.tagged.iter().filter(|_| out_of_order).for_each(|tagged| imports::note(engine, tagged));
    let mut key = ctx.write(name);
    let entry = entry(engine, record, store::kept_tags(engine, &key, event), route, Some(name));
    store::put_entry(engine, &mut key, name, entry, value.first().map(Argument::bytes), expiry)?;
    drop(key);
    ctx.changed(name, EventClass::Module, event.name());
    Ok(())
}
