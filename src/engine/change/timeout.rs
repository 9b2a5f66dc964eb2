//! The timer's job: closing the changes whose writers have not.

use super::{fence, open, stored};
use crate::change::COARSE;
use crate::engine::cache::invalidate;
use crate::engine::timer::{PAUSE_RETRY, TimeSlice, WriteAccess};
use crate::engine::{Engine, Stat, tag};
use crate::host::Context;
use crate::key::TAGS;
use crate::tag::TagInvalidation;
use crate::time::{Millis, NEVER};

/// A change stays open until this has closed it, however late. Returns when it is next needed.
pub fn run(engine: &Engine, ctx: &mut impl Context, access: WriteAccess, now: Millis) -> Millis {
    let first =
        || engine.changes.with(|it| it.open.first().map(|(due, id, key)| (due, id, key.clone())));
    match access {
        _ if first().is_none() => return NEVER,
        WriteAccess::Replica => return NEVER,
        WriteAccess::Paused => return now + PAUSE_RETRY,
        WriteAccess::Allowed => {}
    }
    let time = TimeSlice::begin(&*engine.host);
    while let Some((_, id, key)) = first().filter(|(due, ..)| *due <= now) {
        let Some(name) = engine.present(&key) else {
            engine.changes.with(|changes| changes.open.close(&key, id));
            continue;
        };
        // It ends only after its invalidation, so that no cut in the stream can part the two.
        let change =
            engine.changes.with(|it| it.open.of(&key).iter().copied().find(|it| it.id == id));
        let change = change.expect("an open change");
        match name.db {
            COARSE => {}
            TAGS => {
                let invalidation = TagInvalidation::new(change.stale, 0, now);
                tag::invalidate::invalidate(engine, ctx, name.text, invalidation);
                fence::note(engine, name, change.stale);
            }
            // An error means that the key has been put to another use, and is not ours to delete.
            _ => _ = invalidate::again(engine, ctx, name, change.stale, change.keeps, now),
        }
        open::close(engine, ctx, name, id);
        engine.stats.add(Stat::ChangesTimedOut, (name.db != COARSE).into());
        if time.is_over() {
            break;
        }
    }
    stored::resend(engine, ctx, now).min(first().map_or(NEVER, |(due, ..)| due))
}
