//! `CACHE.SETJITTER`, `CACHE.LOGICALSET` and `CACHE.SETNULL`.

use crate::cache::Content;
use crate::engine::entries::write::write;
use crate::engine::settings;
use crate::error::Result;
use crate::host::{Argv, Call, Reply, Str};
use crate::syntax::{Keyword, WriteKeyword, WriteOptions};
use crate::time::{Millis, NEVER};

pub fn setjitter(call: &mut Call, argv: Argv) -> Result {
    let options = parse(call, argv, 3, None, WriteKeyword::WITHOUT_STALE)?;
    send(call.reply(), write(call, argv[1], Some(argv[2]), &options, Content::plain)?)
}

pub fn logicalset(call: &mut Call, argv: Argv) -> Result {
    let options = parse(call, argv, 3, None, WriteKeyword::ALL)?;
    let content = |fresh_until| Content::Value {
        fresh_until,
        gone_at: options.stale.map_or(NEVER, |window| fresh_until + window),
    };
    send(call.reply(), write(call, argv[1], Some(argv[2]), &options, content)?)
}

pub fn setnull(call: &mut Call, argv: Argv) -> Result {
    let default_ttl = Some(settings::NULL_TTL.get());
    let options = parse(call, argv, 2, default_ttl, WriteKeyword::WITHOUT_STALE)?;
    send(call.reply(), write(call, argv[1], None, &options, |gone_at| Content::Null { gone_at })?)
}

/// Parses the arguments from `first` on. A token is redacted even if they turn out to be wrong.
fn parse<'a>(
    call: &Call,
    argv: Argv<'a>,
    first: usize,
    default_ttl: Option<Millis>,
    keywords: &[WriteKeyword],
) -> Result<WriteOptions<'a, &'a Str>> {
    for position in first + 1..argv.len() {
        if WriteKeyword::Token.matches(argv[position - 1].bytes().trim_ascii()) {
            call.redact(position);
        }
    }
    WriteOptions::parse(&argv[first..], default_ttl, keywords)
}

fn send(out: Reply, ttl: Option<Millis>) -> Result {
    ttl.map_or_else(|| out.nil(), |ttl| out.int(ttl));
    Ok(())
}
