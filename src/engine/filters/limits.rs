//! What `cache.bloom-max-bytes` and `maxmemory` allow, and the errors for what they do not.

use crate::bloom::{Budget, Chain, Refusal, Spec};
use crate::engine::memory;
use crate::engine::settings::BLOOM_MAX_BYTES;
use crate::error::{Error, Result};
use crate::host::{self, Flags, Section};

/// A cache that evicts is always full, so what is free there is no measure. A filter may push out
/// this share of `maxmemory` at a time.
const EVICTABLE_SHARE: u64 = 8;

/// The limits on what a client asks for. They never apply to what a primary or a file says.
pub struct Limits;

impl Budget for Limits {
    fn allow(&self, more: u64, total: u64) -> std::result::Result<(), Refusal> {
        if total > BLOOM_MAX_BYTES.get().cast_unsigned() {
            return Err(Refusal::TooLarge(total));
        }
        let memory::Config { maxmemory, evicts_any_key, .. } = memory::config();
        if maxmemory == 0 {
            return Ok(());
        }
        let used = (maxmemory as f64 * host::used_memory_ratio()) as u64;
        // Eviction can make room if its policy takes any key, or it has been finding keys to take.
        let has_evicted =
            || host::server_info(Section::Stats, c"evicted_keys").is_some_and(|count| count != "0");
        let evicts = Flags::of_server().evicts() && (evicts_any_key || has_evicted());
        let evictable = if evicts { maxmemory / EVICTABLE_SHARE } else { 0 };
        if used.saturating_add(more) <= maxmemory + evictable {
            Ok(())
        } else {
            Err(Refusal::NoMemory(more))
        }
    }
}

pub fn new_chain(spec: Spec) -> Result<Chain> {
    Chain::new(spec, rand::random(), &Limits).map_err(cannot_create)
}

pub fn cannot_create(refusal: Refusal) -> Error {
    Error::new(format!("ERR Insufficient memory to create filter: {}", cause(refusal)))
}

pub fn cannot_add(refusal: Refusal) -> Error {
    match refusal {
        Refusal::Full => Error::new("ERR non scaling filter is full"),
        _ => Error::new(format!("ERR problem inserting into filter: {}", cause(refusal))),
    }
}

pub fn cause(refusal: Refusal) -> String {
    match refusal {
        Refusal::Full => "it is full".into(),
        Refusal::TooManyLayers => "it has too many layers; rebuild it with more capacity".into(),
        Refusal::TooLarge(total) => format!(
            "it would take {total} bytes, and cache.bloom-max-bytes is {}",
            BLOOM_MAX_BYTES.get()
        ),
        Refusal::NoMemory(more) => {
            format!("it needs {more} bytes, which is more than maxmemory or the system leaves")
        }
    }
}
