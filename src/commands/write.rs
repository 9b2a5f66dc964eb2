//! `CACHE.SETJITTER`, `CACHE.LOGICALSET` and `CACHE.SETNULL`.

use super::store::{self, Change, Happening};
use super::{gates, settings, stats};
use crate::cache::{Content, Fill, Jitter};
use crate::error::Result;
use crate::gate::Outcome;
use crate::host::{self, Argv, Ctx, Key, Kind, Str};
use crate::syntax::{Condition, WriteOptions};
use crate::time::{Millis, NEVER};

pub fn setjitter(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = parse(ctx, argv, 3, None, WriteOptions::KEYWORDS)?;
    write(ctx, argv[1], Some(argv[2]), &options, Content::plain)
}

pub fn logicalset(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = parse(ctx, argv, 3, None, WriteOptions::KEYWORDS_AND_STALE)?;
    write(ctx, argv[1], Some(argv[2]), &options, |fresh_until| Content::Value {
        fresh_until,
        gone_at: options.stale.map_or(NEVER, |window| fresh_until + window),
    })
}

pub fn setnull(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = parse(ctx, argv, 2, Some(settings::NULL_TTL.get()), WriteOptions::KEYWORDS)?;
    write(ctx, argv[1], None, &options, |gone_at| Content::Null { gone_at })
}

/// Parses the arguments from `first` on. A token is redacted even if they turn out to be wrong.
fn parse(
    ctx: &Ctx,
    argv: Argv,
    first: usize,
    default_ttl: Option<Millis>,
    keywords: &[&'static str],
) -> Result<WriteOptions> {
    for position in first + 1..argv.len() {
        if argv[position - 1].bytes().trim_ascii().eq_ignore_ascii_case(b"TOKEN") {
            ctx.redact(position);
        }
    }
    WriteOptions::parse(&argv[first..], default_ttl, keywords)
}

pub fn draw_ttl(ttl: Millis, jitter: Option<Jitter>) -> Millis {
    jitter
        .unwrap_or_else(|| Jitter::percent(ttl, settings::JITTER_PERCENT.get()))
        .draw(ttl, &mut rand::rng())
}

/// `content` makes what is to be stored from the time at which the ttl ends.
#[inline(always)]
fn write(
    ctx: &mut Ctx,
    name: &Str,
    value: Option<&Str>,
    options: &WriteOptions,
    content: impl FnOnce(Millis) -> Content,
) -> Result {
    let now = host::now();
    if let Condition::Fill(token) = options.condition {
        gates::end(token, Outcome::Succeeded);
    }
    let mut ttl = draw_ttl(options.ttl, options.jitter);
    let content = content(now + ttl);
    let written = store::update(ctx, name, |key| {
        let content = match judge(key, options.condition, content, now)? {
            Fill::Refused => return Ok(None),
            Fill::Accepted { .. } => content,
            Fill::Outdated(kept) => {
                ttl = 0;
                kept
            }
        };
        Ok(Some(Change { state: content.into(), value, happening: Happening::Set }))
    })?;
    if written {
        ctx.reply().int(ttl)
    } else {
        ctx.reply().nil()
    }
    Ok(())
}

fn judge(key: &Key, condition: Condition, content: Content, now: Millis) -> Result<Fill> {
    let entry = store::entry(key)?;
    let token = match condition {
        Condition::Fill(token) => token,
        Condition::IfMissing if key.kind() != Kind::Missing => return Ok(Fill::Refused),
        Condition::IfMissing | Condition::Always => {
            if entry.and_then(|entry| entry.round()).is_some_and(|round| round.is_locked(now)) {
                stats::WRITES_OVER_LOCK.add(1);
            }
            return Ok(Fill::Accepted { late: false });
        }
    };
    let fill = entry
        .zip(token)
        .map_or(Fill::Refused, |(entry, token)| entry.state().at(now).fill(token, content, now));
    match fill {
        Fill::Accepted { late } => {
            stats::FILLS_ACCEPTED.add(1);
            stats::FILLS_LATE.add(late.into());
        }
        Fill::Outdated(_) => stats::FILLS_OUTDATED.add(1),
        Fill::Refused => stats::FILLS_REFUSED.add(1),
    }
    Ok(fill)
}
