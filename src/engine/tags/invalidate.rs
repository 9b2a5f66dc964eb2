//! Invalidating a tag on this node, and its effect:
//!
//! ```text
//! CACHE.APPLY tag tag.1 record
//! ```
//!
//! This opens no key. In a cluster, the server would look for each in the slot of the tag.

use super::index;
use crate::engine::effects::APPLY;
use crate::engine::{settings, stats};
use crate::error::{Error, Result};
use crate::host::{self, Argv, Constant, Ctx, Str, Word};
use crate::tag::TagInvalidation;
use crate::time::Millis;

pub const EFFECT: &[u8] = b"tag.1";

/// The history need not be trimmed on time, and a timer for each of its records would be costly.
pub(super) const TRIM_DELAY: Millis = 100;

pub fn invalidate(ctx: &Ctx, tag: &Str, invalidation: TagInvalidation) {
    mark(tag, invalidation);
    replicate(ctx, tag, invalidation);
    stats::TAG_INVALIDATIONS.add(1);
}

pub(super) fn replicate(ctx: &Ctx, tag: &Str, invalidation: TagInvalidation) {
    static KIND: Constant = Constant::new(EFFECT);
    ctx.replicate(
        APPLY,
        &[Word::Str(tag), Word::Constant(&KIND), Word::Bytes(&invalidation.encode())],
    );
}

pub fn apply(tag: &Str, args: Argv) -> Result {
    let record = if let [record] = args { TagInvalidation::decode(record.bytes()) } else { None };
    mark(tag, record.ok_or_else(|| Error::damaged("tag"))?);
    Ok(())
}

fn mark(tag: &Str, invalidation: TagInvalidation) {
    let history_bytes = settings::MAXMEMORY_TAG_HISTORY.bytes();
    let has_keys = index::with(|tags| tags.invalidate(tag.bytes(), invalidation, history_bytes));
    host::run_timer_by(if has_keys {
        0
    } else {
        invalidation.at + settings::TAG_HISTORY.get() + TRIM_DELAY
    });
}
