//! The server's memory: whether it is full, and how much of it the module may keep for clients.

use super::settings::{Memory, MemoryLimit};
use super::state::Engine;
use crate::host::{Context, Word};

pub fn config(engine: &Engine) -> Memory {
    engine.settings.memory(&*engine.host)
}

/// Whether the server would refuse a command that needs memory.
///
/// A cache that evicts hovers at its limit, and a command's own first allocations take it over.
/// What counts is whether eviction failed before the command, and the server tells that only by
/// refusing a call.
pub fn is_full(ctx: &mut impl Context) -> bool {
    ctx.flags().over_maxmemory() && ctx.refuses_for_memory(c"cache.setjitter", &[Word::Int(1); 3])
}

pub fn bytes(engine: &Engine, limit: &MemoryLimit) -> u64 {
    limit.with(|limit| limit.of(config(engine).whole))
}

pub fn allows(engine: &Engine, limit: &MemoryLimit, used: usize) -> bool {
    used as u64 <= bytes(engine, limit)
}
