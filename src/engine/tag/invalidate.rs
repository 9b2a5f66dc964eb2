//! Invalidating a tag on this node, and its effect:
//!
//! ```text
//! CACHE.APPLY tag tag.1 record
//! ```
//!
//! This opens no key. In a cluster, the server would look for each in the slot of the tag.

use crate::engine::effects::APPLY;
use crate::engine::{Engine, Stat, memory};
use crate::error::{Error, Result};
use crate::host::redis::Constant;
use crate::host::{Argument, Context, KeyName, Str, Word};
use crate::tag::TagInvalidation;
use crate::time::Millis;

pub const EFFECT: &[u8] = b"tag.1";

/// The history need not be trimmed on time, and a timer for each of its records would be costly.
pub(super) const TRIM_DELAY: Millis = 100;

pub fn invalidate(
    engine: &Engine,
    ctx: &mut impl Context,
    tag: Str,
    invalidation: TagInvalidation,
) {
    mark(engine, tag, invalidation);
    replicate(ctx, tag, invalidation);
    engine.stats.add(Stat::TagInvalidations, 1);
}

pub(super) fn replicate(ctx: &mut impl Context, tag: Str, invalidation: TagInvalidation) {
    static KIND: Constant = Constant::new(EFFECT);
    ctx.replicate(
        APPLY,
        KeyName { db: 0, text: tag },
        &[Word::Constant(&KIND), Word::Bytes(&invalidation.encode())],
    );
}

pub fn apply(engine: &Engine, tag: Str, args: &[impl Argument]) -> Result {
    let record = if let [record] = args { TagInvalidation::decode(record.bytes()) } else { None };
    mark(engine, tag, record.ok_or_else(|| Error::damaged("tag"))?);
    Ok(())
}

fn mark(engine: &Engine, tag: Str, invalidation: TagInvalidation) {
    let history_bytes = memory::bytes(engine, &engine.settings.maxmemory_tag_history);
    let has_keys =
        engine.tags.with(|tags| tags.invalidate(tag.bytes(), invalidation, history_bytes));
    engine.host.run_timer_by(if has_keys {
        0
    } else {
        invalidation.at + engine.settings.tag_history.get() + TRIM_DELAY
    });
}
