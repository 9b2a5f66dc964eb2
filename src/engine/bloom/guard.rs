//! The guard: a filter may say that a row is absent only if it has been given every row.

use super::store;
use super::stored::StoredFilter;
use crate::bloom::{Chain, Filter, GuardState};
use crate::engine::observe::watched::{self, Watched};
use crate::engine::{Engine, Stat};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argument, Context, Key, KeyName};
use crate::time::{MINUTE, Millis};

/// A filter, and the item that stands for a key in it.
#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub filter: KeyName<'a>,
    pub item: &'a [u8],
}

impl Guard<'_> {
    /// Whether the filter knows that there is no such row.
    pub fn rejects(self, engine: &Engine, ctx: &mut impl Context) -> Result<bool> {
        let key = ctx.read(self.filter);
        let chain = guard(engine, &key, self.filter, 1, false)?;
        Ok(chain.is_some_and(|chain| !counted(engine, chain.contains(self.item))))
    }
}

/// Tells `verdict` whether each item passes, after `begin` unless there is an error.
pub fn check(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    items: &[impl Argument],
    begin: impl FnOnce(),
    verdict: impl Fn(bool),
) -> Result {
    let cut_off = ctx.flags().cut_off();
    let key = ctx.read(name);
    let guard = guard(engine, &key, name, items.len(), cut_off)?;
    begin();
    match guard {
        Some(chain) => chain.contains_each(items, |found| verdict(counted(engine, found))),
        None => items.iter().for_each(|_| verdict(true)),
    }
    Ok(())
}

fn counted(engine: &Engine, found: bool) -> bool {
    engine.stats.add(if found { Stat::GuardPassed } else { Stat::GuardRejected }, 1);
    found
}

/// The chain to ask about this many items, or `None` if they all pass.
fn guard<'k>(
    engine: &Engine,
    key: &'k impl Key,
    name: KeyName,
    items: usize,
    cut_off: bool,
) -> Result<Option<&'k Chain>> {
    let filter = key.expect::<StoredFilter>()?;
    let reason = filter.map_or(Some("missing"), |filter| why_open(engine, filter));
    let Some(reason) = reason.or(cut_off.then_some("this replica has lost its primary")) else {
        return Ok(filter.map(|filter| filter.serving()));
    };
    engine.stats.add(Stat::GuardOpen, items);
    watched::add(engine, Watched::OpenGuards, name);
    let now = engine.host.now();
    if engine.filters.next_warning.get() <= now {
        engine.filters.next_warning.set(now + MINUTE);
        engine.host.log_warning(&format!(
            "the filter {} does not guard ({reason}), so every lookup passes",
            Quoted(name.bytes())
        ));
    }
    Ok(None)
}

pub fn why_open(engine: &Engine, filter: &StoredFilter) -> Option<&'static str> {
    match filter.current(&engine.filters).guard_state() {
        GuardState::Leased if filter.lease_ends.get() > engine.host.monotonic() => None,
        state => state.why_open(),
    }
}

/// `CACHE.BFGUARD ... FOR`. Returns false if the filter is missing or not complete.
pub fn lease(engine: &Engine, ctx: &mut impl Context, name: KeyName, time: Millis) -> Result<bool> {
    let is_leased = store::reshape(engine, ctx, name, Filter::require_lease)? == Some(true);
    if let Some(filter) = ctx.write(name).native::<StoredFilter>().filter(|_| is_leased) {
        filter.lease_ends.set(engine.host.monotonic() + time);
    }
    Ok(is_leased)
}

/// `CACHE.BFGUARD`.
pub fn vouch_for(engine: &Engine, ctx: &mut impl Context, name: KeyName) -> Result {
    let outcome = store::reshape(engine, ctx, name, Filter::vouch_for)?;
    let Err(state) = outcome.ok_or_else(|| Error::new("ERR not found"))? else { return Ok(()) };
    let why = state.why_open().unwrap_or_default();
    Err(Error::new(format!(
        "ERR the filter is not complete ({why}): finish its load, or rebuild it"
    )))
}
