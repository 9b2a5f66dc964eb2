//! `CACHE.INVALIDATE`, `CACHE.INVALIDATETAG` and `CACHE.FENCE`.

use crate::commands::mark;
use crate::engine::cache::{self, repeat};
use crate::engine::{Engine, change, tag};
use crate::error::Result;
use crate::host::{Argument, Call, Deferred, Reply};
use crate::syntax::{Invalidation, check_tag};

pub fn invalidate(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (options, now) = (Invalidation::parse(&argv[2..])?, engine.host.now());
    let name = call.key(&argv[1]);
    let existed = cache::invalidate::invalidate(engine, call, name, &options, now)?;
    options
        .again
        .map_or(Ok(()), |delay| repeat::add(engine, call, name, delay, options.stale, now))?;
    mark::send(engine, call, name, Some(existed.into()), options.with_mark);
    Ok(())
}

pub fn invalidatetag(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    check_tag(argv[1].bytes())?;
    let options = Invalidation::parse_for_tag(&argv[2..])?;
    let reply = tag::cluster::invalidate_everywhere(engine, call, argv[1].text(), options)?;
    reply.inspect(|reply| reply.send(&call.reply()));
    Ok(())
}

pub fn fence(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    change::fence::note_prefix(engine, argv[1].bytes());
    call.reply().simple(c"OK");
    Ok(())
}
