//! The guard: a filter may say that a row is absent only if it has been given every row.

use super::stored::StoredFilter;
use crate::bloom::{Chain, Filter, GuardState};
use crate::engine::observe::watched::OPEN_GUARDS;
use crate::engine::stats::{GUARD_OPEN, GUARD_PASSED, GUARD_REJECTED};
use crate::error::{Quoted, Result};
use crate::host::{self, Argv, Ctx, Global, Key, Str, log_warning};
use crate::time::{MINUTE, Millis};

static NEXT_WARNING: Global<Millis> = Global::new(0);

/// A filter, and the item that stands for a key in it.
#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub filter: &'a Str,
    pub item: &'a Str,
}

impl Guard<'_> {
    /// Whether the filter knows that there is no such row.
    pub fn rejects(self, ctx: &mut Ctx) -> Result<bool> {
        let (db, key) = (ctx.db(), ctx.read(self.filter));
        let chain = guard(&key, db, self.filter, 1, false)?;
        Ok(chain.is_some_and(|chain| !counted(chain.contains(self.item.bytes()))))
    }
}

/// Tells `verdict` whether each item passes, after `begin` unless there is an error.
pub fn check(
    ctx: &mut Ctx,
    name: &Str,
    items: Argv,
    begin: impl FnOnce(),
    verdict: impl Fn(bool),
) -> Result {
    let cut_off = ctx.flags().cut_off();
    let (db, key) = (ctx.db(), ctx.read(name));
    let guard = guard(&key, db, name, items.len(), cut_off)?;
    begin();
    match guard {
        Some(chain) => chain.contains_each(items, |found| verdict(counted(found))),
        None => items.iter().for_each(|_| verdict(true)),
    }
    Ok(())
}

fn counted(found: bool) -> bool {
    (if found { &GUARD_PASSED } else { &GUARD_REJECTED }).add(1);
    found
}

/// The chain to ask about this many items, or `None` if they all pass.
fn guard<'k>(
    key: &'k Key,
    db: i32,
    name: &Str,
    items: usize,
    cut_off: bool,
) -> Result<Option<&'k Chain>> {
    let filter = key.expect::<StoredFilter>()?;
    let reason = filter.map_or(Some("missing"), |filter| why_open(filter));
    let Some(reason) = reason.or(cut_off.then_some("this replica has lost its primary")) else {
        return Ok(filter.map(|filter| filter.serving()));
    };
    GUARD_OPEN.add(items as u64);
    OPEN_GUARDS.add(db, name);
    let now = host::now();
    if NEXT_WARNING.with(|next| *next <= now) {
        NEXT_WARNING.with(|next| *next = now + MINUTE);
        log_warning(&format!(
            "the filter {} does not guard ({reason}), so every lookup passes",
            Quoted(name.bytes())
        ));
    }
    Ok(None)
}

pub fn why_open(filter: &Filter) -> Option<&'static str> {
    match filter.guard_state() {
        GuardState::Guards => None,
        GuardState::Implicit => Some("created-by-add"),
        GuardState::FirstLoad => Some("first-load"),
        GuardState::RefusedAdd => Some("refused-add"),
        GuardState::PartialCopy => Some("partial-copy"),
        GuardState::Restoring => Some("restoring"),
    }
}
