//! The guard: a filter may say that a row is absent only if it has been given every row.

use crate::bloom::{Chain, Filter, GuardState};
use crate::commands::read;
use crate::commands::stats::{GUARD_OPEN, GUARD_PASSED, GUARD_REJECTED};
use crate::error::{Quoted, Result};
use crate::host::{self, Argv, Ctx, Global, Key, Str, log_warning};
use crate::syntax::ReadOptions;
use crate::time::{MINUTE, Millis};

static NEXT_WARNING: Global<Millis> = Global::new(0);

pub fn check(ctx: &mut Ctx, argv: Argv) -> Result {
    let (key, items, out) = (ctx.read(argv[1]), &argv[2..], ctx.reply());
    let guard = guard(&key, argv[1], items.len(), ctx.flags().cut_off())?;
    out.array(items.len());
    match guard {
        Some(chain) => chain.contains_each(items, |found| out.int(counted(found).into())),
        None => items.iter().for_each(|_| out.int(1)),
    }
    Ok(())
}

pub fn bloomget(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[4..], ReadOptions::KEYWORDS_AND_LOGICAL)?;
    read::answer_or_park(ctx, argv, &options, |ctx| rejects(ctx, argv[2], argv[3]))
}

/// Whether the filter at `name` knows that there is no such row.
fn rejects(ctx: &Ctx, name: &Str, item: &Str) -> Result<bool> {
    let key = ctx.read(name);
    Ok(guard(&key, name, 1, false)?.is_some_and(|chain| !counted(chain.contains(item.bytes()))))
}

fn counted(found: bool) -> bool {
    (if found { &GUARD_PASSED } else { &GUARD_REJECTED }).add(1);
    found
}

/// The chain to ask about this many items, or `None` if they all pass.
fn guard<'k>(key: &'k Key, name: &Str, items: usize, cut_off: bool) -> Result<Option<&'k Chain>> {
    let filter = key.expect::<Filter>()?;
    let reason = filter.map_or(Some("missing"), |filter| why_open(filter));
    let Some(reason) = reason.or(cut_off.then_some("this replica has lost its primary")) else {
        return Ok(filter.map(|filter| filter.serving()));
    };
    GUARD_OPEN.add(items as u64);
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
