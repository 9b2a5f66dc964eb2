//! Storing a value or a null marker: as a fill, as the close of a change, or neither.

use super::invalidate;
use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Condition, Content, Fill, Floor, Jitter, State, Token, Write};
use crate::engine::audit::judge;
use crate::engine::change::{fence, open};
use crate::engine::{Engine, Stat, load, wait};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, Key, KeyName, Kind, Str};
use crate::key::TAGS;
use crate::syntax::{Invalidation, WriteOptions};
use crate::tag::MOST_NAME_BYTES;
use crate::time::{Millis, NEVER, time_left};

/// When a ttl that begins now ends.
pub fn draw_end(engine: &Engine, ttl: Millis, jitter: Option<Jitter>, now: Millis) -> Millis {
    if ttl == NEVER {
        return NEVER;
    }
    let jitter = jitter.unwrap_or(Jitter::percent(ttl, engine.settings.jitter_percent.get()));
    now + engine.random.with(|random| jitter.draw(ttl, random))
}

/// `content` makes what is to be stored from the time at which the ttl ends. Returns the ttl, which
/// is -1 for ever and zero for an outdated fill, or `None` if the write is refused.
#[inline(always)]
pub fn write(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    value: Option<Str>,
    options: &WriteOptions<impl Argument>,
    content: impl FnOnce(Millis) -> Content,
) -> Result<Option<Millis>> {
    let now = engine.host.now();
    let mut ends_at = draw_end(engine, options.ttl, options.jitter, now);
    let mut content = content(ends_at);
    if name.bytes().len() * options.tags.len() > MOST_NAME_BYTES {
        return Err(Error::new(
            "ERR the key's name is too long for so many tags: their product may be up to 1 MiB",
        ));
    }
    store::check_size(value.map_or(&[], Str::bytes))?;
    // A write with neither a token nor a version may be no cached row, and must not be cut short.
    if (options.version.is_some() || matches!(options.condition, Condition::Fill(_)))
        && let Some(until) = invalidate::lost_hold(engine, name, now)
    {
        (content, ends_at) = (content.gone_by(until), ends_at.min(until));
    }
    let mut is_alone = true;
    if let Some(id) = options.close {
        store::entry(&ctx.write(name))?;
        let tags = options.tags.iter().map(|tag| KeyName::new(TAGS, tag.bytes()));
        is_alone = open::close_for_write(engine, ctx, name, tags, id, options.lag_micros);
    }
    let stored =
        if is_alone { store(engine, ctx, name, value, content, options, now)? } else { None };
    if options.close.is_some() && stored.is_none() {
        let invalidation = Invalidation { version: options.version, ..Invalidation::default() };
        invalidate::invalidate(engine, ctx, name, &invalidation, now)?;
    }
    // A hold may have cut the ttl short.
    Ok(stored.map(|gone_at| time_left(ends_at.min(gone_at), now)))
}

/// Returns until when it is kept, or zero if it is outdated.
#[inline(always)]
fn store(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    value: Option<Str>,
    content: Content,
    options: &WriteOptions<impl Argument>,
    now: Millis,
) -> Result<Option<Millis>> {
    let &WriteOptions { condition, version, tags, lag_micros, .. } = options;
    let lag = (lag_micros + 999) / 1000;
    let tag_names = tags.iter().map(|tag| tag.bytes());
    let key = ctx.write(name);
    let state = state_without_expiry(&key, now)?;
    let fenced = match condition {
        Condition::Fill(Some(token))
            if state.round.is_some_and(|round| round.id == token.round) =>
        {
            fence::judge(engine, name, tag_names.clone(), token, lag, now)
        }
        _ => None,
    };
    let (fill, mut next) = state.write(Write { content, version, condition, fenced }, now);
    if let Condition::Fill(token) = condition {
        if engine.audit.is_on()
            && let (Some(token), Fill::Accepted { .. }) = (token, fill)
        {
            judge::compare(engine, name, &key, token, value.map(Str::bytes), tag_names.clone());
        }
        let is_handed_over =
            load::filled(engine, name, token, fill, value.map(Str::bytes), version, lag);
        if next.is_some() && !is_handed_over && Floor::refuses(state.floor_version(), version) {
            next = pass(engine, name, &state, token, now).or(next);
        }
    } else if next.is_some() {
        fence::note(engine, name, 0);
        let is_over_lock =
            options.close.is_none() && state.round.is_some_and(|it| it.is_locked(now));
        engine.stats.add(Stat::WritesOverLock, is_over_lock.into());
    }
    let Some(next) = next else { return Ok(None) };
    if fill == Fill::Refused {
        let closed = State { content: next.content.gone_by(key.expiry()), ..next };
        let change = Change::keeping_value(closed, KeyspaceEvent::Unlock);
        store::put(engine, key, name, change)?.publish(engine, ctx, name);
        return Ok(None);
    }
    let tags = (!tags.is_empty()).then(|| engine.tags.with(|all| all.attach(tag_names)));
    let change = Change { state: next, value, event: KeyspaceEvent::Set };
    store::put_tagged(engine, key, name, change, tags)?.publish(engine, ctx, name);
    Ok(Some(if let Fill::Outdated(_) = fill { 0 } else { next.content.gone_at() }))
}

/// The waiters' own rows may well be below the floor too, so they load side by side and not in turn.
#[cold]
fn pass(
    engine: &Engine,
    name: KeyName,
    state: &State,
    token: Option<Token>,
    now: Millis,
) -> Option<State> {
    let (token, settings) = (token?, &engine.settings);
    let is_wanted = state.round?.passes(now) || wait::count(engine, name) > 0;
    state.pass(token, settings.pass.get(), settings.late_fill.get(), now).filter(|_| is_wanted)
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
