//! `CACHE.INVALIDATE` and `CACHE.INVALIDATETAG`.

use crate::engine::{entries, repeats, tags};
use crate::error::Result;
use crate::host::{self, Argv, Call};
use crate::syntax::{Invalidation, check_tag};

pub fn invalidate(call: &mut Call, argv: Argv) -> Result {
    let (options, now) = (Invalidation::parse(&argv[2..])?, host::now());
    let invalidated = entries::invalidate::invalidate(call, argv[1], &options, now)?;
    let repeat = |delay| repeats::add(call, argv[1], delay, options.stale, now);
    invalidated.floor_kept.and(options.again.map_or(Ok(()), repeat))?;
    call.reply().int(invalidated.existed.into());
    Ok(())
}

pub fn invalidatetag(call: &mut Call, argv: Argv) -> Result {
    check_tag(argv[1].bytes())?;
    let Invalidation { stale, again, .. } = Invalidation::parse_for_tag(&argv[2..])?;
    if tags::cluster::invalidate_everywhere(call, argv[1], stale, again)? {
        call.reply().simple(c"OK");
    }
    Ok(())
}
