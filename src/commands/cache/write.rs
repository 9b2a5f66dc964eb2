//! `CACHE.SETJITTER`, `CACHE.LOGICALSET` and `CACHE.SETNULL`.

use crate::cache::Content;
use crate::commands::mark;
use crate::engine::Engine;
use crate::engine::cache::write::write;
use crate::error::Result;
use crate::host::{Argument, Call};
use crate::syntax::{Keyword, WriteKeyword, WriteOptions};
use crate::time::{Millis, NEVER};

pub fn setjitter(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let options = parse(call, argv, 3, None, WriteKeyword::WITHOUT_STALE)?;
    let name = call.key(&argv[1]);
    let ttl = write(engine, call, name, Some(argv[2].text()), &options, Content::plain)?;
    mark::send(engine, call, name, ttl, options.with_mark);
    Ok(())
}

pub fn logicalset(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let options = parse(call, argv, 3, None, WriteKeyword::ALL)?;
    let content = |fresh_until| Content::Value {
        fresh_until,
        gone_at: options.stale.map_or(NEVER, |window| Millis::saturating_add(fresh_until, window)),
    };
    let name = call.key(&argv[1]);
    let ttl = write(engine, call, name, Some(argv[2].text()), &options, content)?;
    mark::send(engine, call, name, ttl, options.with_mark);
    Ok(())
}

pub fn setnull(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let default_ttl = Some(engine.settings.null_ttl.get());
    let options = parse(call, argv, 2, default_ttl, WriteKeyword::WITHOUT_STALE)?;
    let name = call.key(&argv[1]);
    let ttl = write(engine, call, name, None, &options, |gone_at| Content::Null { gone_at })?;
    mark::send(engine, call, name, ttl, options.with_mark);
    Ok(())
}

/// Parses the arguments from `first` on. A token is redacted even if they turn out to be wrong.
fn parse<'a, A: Argument>(
    call: &impl Call,
    argv: &'a [A],
    first: usize,
    default_ttl: Option<Millis>,
    keywords: &[WriteKeyword],
) -> Result<WriteOptions<'a, A>> {
    for position in first + 1..argv.len() {
        if WriteKeyword::Token.matches(argv[position - 1].bytes().trim_ascii()) {
            call.redact(position);
        }
    }
    WriteOptions::parse(&argv[first..], default_ttl, keywords)
}
