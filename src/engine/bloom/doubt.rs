//! After a promotion or a crash, every filter may have lost its last items, and stops guarding.
//!
//! The module cannot list its filters, so each takes note when it is next used or saved. Replicas and
//! the AOF are told once for all:
//!
//! ```text
//! CACHE.APPLY "" bloom-doubt.1
//! ```

use crate::engine::Engine;
use crate::engine::effects::APPLY;
use crate::engine::timer::{PAUSE_RETRY, WriteAccess};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, KeyName, Word};
use crate::time::{Millis, NEVER};

pub const EFFECT: &[u8] = b"bloom-doubt.1";

pub fn apply(engine: &Engine, args: &[impl Argument]) -> Result {
    let [] = args else { return Err(Error::damaged("filter")) };
    engine.filters.doubts.update(|count| count + 1);
    Ok(())
}

pub fn doubt_all(engine: &Engine) {
    engine.filters.doubts.update(|count| count + 1);
    engine.filters.doubt_is_unsent.set(engine.filters.bytes() > 0);
    engine.host.run_timer_by(0);
}

pub fn is_unsent(engine: &Engine) -> bool {
    engine.filters.doubt_is_unsent.get()
}

/// This has to come before the effect of any filter that begins to guard.
pub fn send(engine: &Engine, ctx: &mut impl Context, name: KeyName) {
    if engine.filters.doubt_is_unsent.take() {
        ctx.replicate(APPLY, name, &[Word::Bytes(EFFECT)]);
    }
}

/// The timer's job. Returns when it is next needed.
pub fn send_soon(
    engine: &Engine,
    ctx: &mut impl Context,
    access: WriteAccess,
    now: Millis,
) -> Millis {
    if access == WriteAccess::Allowed {
        send(engine, ctx, KeyName::new(0, b""));
    }
    if is_unsent(engine) && access == WriteAccess::Paused { now + PAUSE_RETRY } else { NEVER }
}
