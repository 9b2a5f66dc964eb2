//! `CACHE.INVALIDATE` and `CACHE.INVALIDATETAG`.

use crate::engine::cache::{self, repeat};
use crate::engine::{Engine, tag};
use crate::error::Result;
use crate::host::{Argument, Call, Reply};
use crate::syntax::{Invalidation, check_tag};

pub fn invalidate(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (options, now) = (Invalidation::parse(&argv[2..])?, engine.host.now());
    let name = call.key(&argv[1]);
    let invalidated = cache::invalidate::invalidate(engine, call, name, &options, now)?;
    let repeat = |delay| repeat::add(engine, call, name, delay, options.stale, now);
    invalidated.floor_kept.and(options.again.map_or(Ok(()), repeat))?;
    call.reply().int(invalidated.existed.into());
    Ok(())
}

pub fn invalidatetag(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    check_tag(argv[1].bytes())?;
    let Invalidation { stale, again, .. } = Invalidation::parse_for_tag(&argv[2..])?;
    if tag::cluster::invalidate_everywhere(engine, call, argv[1].text(), stale, again)? {
        call.reply().simple(c"OK");
    }
    Ok(())
}
