//! Storing a value or a null marker, as a fill or not.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Condition, Content, Fill, Jitter, State, Write};
use crate::engine::loads::{self, Load};
use crate::engine::tags::index;
use crate::engine::{settings, stats};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Key, Kind, Str};
use crate::syntax::WriteOptions;
use crate::tag::MOST_NAME_BYTES;
use crate::time::{Millis, NEVER};

pub fn draw_ttl(ttl: Millis, jitter: Option<Jitter>) -> Millis {
    jitter
        .unwrap_or_else(|| Jitter::percent(ttl, settings::JITTER_PERCENT.get()))
        .draw(ttl, &mut rand::rng())
}

/// `content` makes what is to be stored from the time at which the ttl ends. Returns the ttl, which
/// is zero for an outdated fill, or `None` if the write is refused.
#[inline(always)]
pub fn write(
    ctx: &mut Ctx,
    name: &Str,
    value: Option<&Str>,
    options: &WriteOptions<&Str>,
    content: impl FnOnce(Millis) -> Content,
) -> Result<Option<Millis>> {
    let (now, ttl) = (host::now(), draw_ttl(options.ttl, options.jitter));
    let &WriteOptions { condition, version, tags, .. } = options;
    if name.bytes().len() * tags.len() > MOST_NAME_BYTES {
        return Err(Error::new(
            "ERR the key's name is too long for so many tags: their product may be up to 1 MiB",
        ));
    }
    let tag_names = || tags.iter().map(|tag| tag.bytes());
    let fenced = match condition {
        Condition::Fill(Some(token)) if !tags.is_empty() => {
            index::with(|all| all.fence(token.round, tag_names()))
        }
        _ => None,
    };
    store::check_size(value.map_or(&[], Str::bytes))?;
    let key = ctx.write(name);
    let state = state_without_expiry(&key, now)?;
    let (fill, next) =
        state.write(Write { content: content(now + ttl), version, condition, fenced }, now);
    if let Condition::Fill(token) = condition {
        loads::filled(
            token.map(|token| Load { db: key.location().0, name, token }),
            fill,
            value,
            version,
            now,
        );
    } else if next.is_some() && state.round.is_some_and(|round| round.is_locked(now)) {
        stats::WRITES_OVER_LOCK.add(1);
    }
    let Some(next) = next else { return Ok(None) };
    if fill == Fill::Refused {
        let closed = State { content: next.content.gone_by(key.expiry()), ..next };
        store::put(key, Change::keeping_value(closed, KeyspaceEvent::Unlock))?.publish(ctx, name);
        return Ok(None);
    }
    let tags = (!tags.is_empty()).then(|| index::with(|all| all.attach(tag_names())));
    store::put_tagged(key, Change { state: next, value, event: KeyspaceEvent::Set }, tags)?
        .publish(ctx, name);
    // A hold may have cut the ttl short.
    Ok(Some(if let Fill::Outdated(_) = fill { 0 } else { ttl.min(next.content.gone_at() - now) }))
}

/// A write replaces the key's expiry, and so need not look it up.
#[inline(always)]
fn state_without_expiry(key: &Key, now: Millis) -> Result<State> {
    Ok(match key.kind() {
        Kind::Missing => State::default(),
        Kind::String => Content::plain(NEVER).into(),
        Kind::Other => {
            store::entry(key)?.map_or_else(State::default, |entry| entry.state().at(now))
        }
    })
}
