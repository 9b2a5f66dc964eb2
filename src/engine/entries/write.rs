//! Storing a value or a null marker, as a fill or not.

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Content, Fill, Jitter};
use crate::engine::loads::{self, Load};
use crate::engine::{settings, stats};
use crate::error::Result;
use crate::host::{self, Ctx, Key, Kind, Str};
use crate::syntax::{Condition, WriteOptions};
use crate::time::Millis;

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
    options: &WriteOptions,
    content: impl FnOnce(Millis) -> Content,
) -> Result<Option<Millis>> {
    let (now, ttl) = (host::now(), draw_ttl(options.ttl, options.jitter));
    let content = content(now + ttl);
    store::check_size(value.map_or(&[], Str::bytes))?;
    let (db, key) = (ctx.db(), ctx.write(name));
    let fill = judge(&key, options.condition, content, now)?;
    if let Condition::Fill(token) = options.condition {
        loads::filled(token.map(|token| Load { db, name, token }), fill, value);
    }
    let (content, ttl) = match fill {
        Fill::Refused => return Ok(None),
        Fill::Accepted { .. } => (content, ttl),
        Fill::Outdated(kept) => (kept, 0),
    };
    let change = Change { state: content.into(), value, event: KeyspaceEvent::Set };
    store::put(key, change)?.publish(ctx, name);
    Ok(Some(ttl))
}

fn judge(key: &Key, condition: Condition, content: Content, now: Millis) -> Result<Fill> {
    let entry = store::entry(key)?;
    Ok(match condition {
        Condition::Fill(token) => entry.zip(token).map_or(Fill::Refused, |(entry, token)| {
            entry.state().at(now).fill(token, content, now)
        }),
        Condition::IfMissing if key.kind() != Kind::Missing => Fill::Refused,
        Condition::IfMissing | Condition::Always => {
            if entry.and_then(|entry| entry.round()).is_some_and(|round| round.is_locked(now)) {
                stats::WRITES_OVER_LOCK.add(1);
            }
            Fill::Accepted { late: false }
        }
    })
}
