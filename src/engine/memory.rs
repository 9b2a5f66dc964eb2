//! The server's memory: whether it is full, and how much of it the module may keep for clients.

use std::ffi::CStr;

use crate::host::{self, Ctx, Global, Section, Text, Word};
use crate::syntax::SizeLimit;

#[derive(Clone, Copy)]
pub struct Config {
    /// Zero if there is no limit.
    pub maxmemory: u64,
    /// The machine's memory.
    system: u64,
    /// The policy is one of `allkeys-*`.
    pub evicts_any_key: bool,
}

/// Kept until a setting changes, as asking the server is slow.
static CONFIG: Global<Option<Config>> = Global::new(None);

pub fn config() -> Config {
    let field = |name: &CStr| host::server_info(Section::Memory, name).unwrap_or_default();
    let ask = || Config {
        maxmemory: field(c"maxmemory").parse().unwrap_or(0),
        system: field(c"total_system_memory")
            .parse()
            .ok()
            .filter(|&bytes| bytes > 0)
            .unwrap_or(u64::MAX),
        evicts_any_key: field(c"maxmemory_policy").starts_with("allkeys"),
    };
    CONFIG.with(|config| *config.get_or_insert_with(ask))
}

pub fn forget_config() {
    CONFIG.with(Option::take);
}

/// Whether the server would refuse a command that needs memory.
///
/// A cache that evicts hovers at its limit, and a command's own first allocations take it over.
/// What counts is whether eviction failed before the command, and the server tells that only by
/// refusing a call.
pub fn is_full(ctx: &mut Ctx) -> bool {
    ctx.flags().over_maxmemory() && ctx.refuses_for_memory(c"cache.setjitter", &[Word::Int(1); 3])
}

/// A setting that limits one use of memory, which eviction could not take back.
pub struct MemoryLimit(pub Text<SizeLimit>);

impl MemoryLimit {
    pub const fn new(name: &'static CStr, default: &'static CStr) -> Self {
        Self(Text::new(name, default, SizeLimit::parse, |_| ()))
    }

    /// A share is of `maxmemory`, or without one of the machine's memory.
    pub fn bytes(&self) -> u64 {
        let Config { maxmemory, system, .. } = config();
        self.0.with(|limit| limit.of(if maxmemory > 0 { maxmemory } else { system }))
    }

    pub fn allows(&self, bytes: usize) -> bool {
        bytes as u64 <= self.bytes()
    }
}
