//! Warns of a filter that is too large for `MIGRATE`, long before someone tries to reshard.

use crate::engine::Engine;
use crate::error::Quoted;
use crate::host::{Context, KeyName};

/// `MIGRATE` sends a key as one argument, which must be within both of these on the target. Each
/// comes with Redis's default, for a server whose `CONFIG` is renamed.
const LIMITS: [(&str, u64); 2] =
    [("proto-max-bulk-len", 512 << 20), ("client-query-buffer-limit", 1 << 30)];
/// The least that either may be set to.
const LOWEST_LIMIT: u64 = 1 << 20;

/// For a filter whose size has gone from `before` to `after` bytes. This node's settings stand for
/// the target's.
pub(super) fn warn_if_too_large(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    before: u64,
    after: u64,
) {
    if after <= before.max(LOWEST_LIMIT) {
        return;
    }
    let [first, second] = LIMITS.map(|(setting, default)| {
        (ctx.setting(setting).and_then(|it| it.parse().ok()).unwrap_or(default), setting)
    });
    let (limit, setting) = first.min(second);
    if (before..after).contains(&limit) {
        engine.host.log_warning(&format!(
            "the filter {} now takes {after} bytes, and {setting} is {limit}, so MIGRATE and \
             RESTORE may fail on it: raise that on the target before resharding, or copy the \
             filter with CACHE.BFSCANDUMP",
            Quoted(name.bytes())
        ));
    }
}
