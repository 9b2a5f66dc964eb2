//! `CACHE.INVALIDATE`.

use crate::engine::{entries, repeats};
use crate::error::Result;
use crate::host::{self, Argv, Call};
use crate::syntax::Invalidation;

pub fn invalidate(call: &mut Call, argv: Argv) -> Result {
    let (options, now) = (Invalidation::parse(&argv[2..])?, host::now());
    let existed = entries::invalidate::invalidate(call, argv[1], options.stale, now)?;
    if let Some(delay) = options.again {
        repeats::add(call, argv[1], delay, options.stale, now)?;
    }
    call.reply().int(existed.into());
    Ok(())
}
