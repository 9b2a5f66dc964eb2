//! Storing a value or a null marker, as a fill or not.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Condition, Content, Fill, Jitter, State, Write};
use crate::engine::{Engine, Stat, load};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, Key, KeyName, Kind, Str};
use crate::syntax::WriteOptions;
use crate::tag::MOST_NAME_BYTES;
use crate::time::{Millis, NEVER};

pub fn draw_ttl(engine: &Engine, ttl: Millis, jitter: Option<Jitter>) -> Millis {
    let jitter = jitter.unwrap_or(Jitter::percent(ttl, engine.settings.jitter_percent.get()));
    engine.random.with(|random| jitter.draw(ttl, random))
}

/// `content` makes what is to be stored from the time at which the ttl ends. Returns the ttl, which
/// is zero for an outdated fill, or `None` if the write is refused.
#[inline(always)]
pub fn write(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    value: Option<Str>,
    options: &WriteOptions<impl Argument>,
    content: impl FnOnce(Millis) -> Content,
) -> Result<Option<Millis>> {
    let (now, ttl) = (engine.host.now(), draw_ttl(engine, options.ttl, options.jitter));
    let &WriteOptions { condition, version, tags, .. } = options;
    if name.bytes().len() * tags.len() > MOST_NAME_BYTES {
        return Err(Error::new(
            "ERR the key's name is too long for so many tags: their product may be up to 1 MiB",
        ));
    }
    let tag_names = || tags.iter().map(|tag| tag.bytes());
    let fenced = match condition {
        Condition::Fill(Some(token)) if !tags.is_empty() => {
            engine.tags.with(|all| all.fence(token.round, tag_names()))
        }
        _ => None,
    };
    store::check_size(value.map_or(&[], Str::bytes))?;
    let key = ctx.write(name);
    let state = state_without_expiry(&key, now)?;
    let (fill, next) =
        state.write(Write { content: content(now + ttl), version, condition, fenced }, now);
    if let Condition::Fill(token) = condition {
        load::filled(engine, name, token, fill, value.map(Str::bytes), version);
    } else if next.is_some() && state.round.is_some_and(|round| round.is_locked(now)) {
        engine.stats.add(Stat::WritesOverLock, 1);
    }
    let Some(next) = next else { return Ok(None) };
    if fill == Fill::Refused {
        let closed = State { content: next.content.gone_by(key.expiry()), ..next };
        store::put(engine, key, name, Change::keeping_value(closed, KeyspaceEvent::Unlock))?
            .publish(engine, ctx, name);
        return Ok(None);
    }
    let tags = (!tags.is_empty()).then(|| engine.tags.with(|all| all.attach(tag_names())));
    store::put_tagged(
        engine,
        key,
        name,
        Change { state: next, value, event: KeyspaceEvent::Set },
        tags,
    )?
    .publish(engine, ctx, name);
    // A hold may have cut the ttl short.
    Ok(Some(if let Fill::Outdated(_) = fill { 0 } else { ttl.min(next.content.gone_at() - now) }))
}

/// A write replaces the key's expiry, and so need not look it up.
#[inline(always)]
fn state_without_expiry(key: &impl Key, now: Millis) -> Result<State> {
    Ok(match key.kind() {
        Kind::Missing => State::default(),
        Kind::String => Content::plain(NEVER).into(),
        Kind::Other => {
            store::entry(key)?.map_or_else(State::default, |entry| entry.state().at(now))
        }
    })
}
