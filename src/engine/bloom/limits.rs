//! What `cache.bloom-max-bytes` and `maxmemory` allow, and the errors for what they do not.

use crate::bloom::{Budget, Chain, Refusal, Spec};
use crate::engine::{Engine, memory};
use crate::error::{Error, Result};
use crate::host::Section;

/// A cache that evicts is always full, so what is free there is no measure. A filter may push out
/// this share of `maxmemory` at a time.
const EVICTABLE_SHARE: u64 = 8;

/// The limits on what a client asks for. They never apply to what a primary or a file says.
pub struct Limits<'a>(pub &'a Engine);

impl Budget for Limits<'_> {
    fn allow(&self, more: u64, total: u64) -> std::result::Result<(), Refusal> {
        let engine = self.0;
        if total > engine.settings.bloom_max_bytes.get().cast_unsigned() {
            return Err(Refusal::TooLarge(total));
        }
        let maxmemory = memory::config(engine).maxmemory;
        let used = (maxmemory as f64 * engine.host.used_memory_ratio()) as u64;
        let excess = used.saturating_add(more).saturating_sub(maxmemory);
        if maxmemory == 0
            || excess == 0
            || excess <= maxmemory / EVICTABLE_SHARE && can_evict(engine, excess)
        {
            Ok(())
        } else {
            Err(Refusal::NoMemory(more))
        }
    }
}

/// Whether eviction is likely to free this many bytes.
fn can_evict(engine: &Engine, bytes: u64) -> bool {
    if !engine.host.flags().evicts() {
        return false;
    }
    if memory::config(engine).evicts_any_key {
        return true;
    }
    // The server does not say what the keys with an expiry take, so each counts as an average key.
    // Filters, queues and dirty keys are left out of the average: they have no expiry, and may be huge.
    let number = |section, field| engine.host.info(section, field)?.parse::<u64>().ok();
    let data = number(Section::Memory, c"used_memory_dataset").unwrap_or(0);
    let data = data.saturating_sub(engine.filters.bytes() + engine.backlog.memory() as u64);
    let keys = engine.host.key_counts();
    let others = keys.all.saturating_sub(engine.backlog.keys() as u64).max(keys.with_expiry).max(1);
    let estimate = data as f64 * keys.with_expiry as f64 / others as f64;
    // That is too low where a few large keys expire, as past evictions may show.
    let has_evicted = || number(Section::Stats, c"evicted_keys").is_some_and(|count| count > 0);
    bytes as f64 <= estimate || keys.with_expiry > 0 && has_evicted()
}

pub fn new_chain(engine: &Engine, spec: Spec) -> Result<Chain> {
    Chain::new(spec, engine.random(), &Limits(engine))
        .map_err(|refusal| cannot_create(engine, refusal))
}

pub fn cannot_create(engine: &Engine, refusal: Refusal) -> Error {
    Error::new(format!("ERR Insufficient memory to create filter: {}", cause(engine, refusal)))
}

pub fn cannot_add(engine: &Engine, refusal: Refusal) -> Error {
    match refusal {
        Refusal::Full => Error::new("ERR non scaling filter is full"),
        _ => Error::new(format!("ERR problem inserting into filter: {}", cause(engine, refusal))),
    }
}

pub fn cause(engine: &Engine, refusal: Refusal) -> String {
    match refusal {
        Refusal::Full => "it is full".into(),
        Refusal::TooManyLayers => "it has too many layers; rebuild it with more capacity".into(),
        Refusal::TooLarge(total) => format!(
            "it would take {total} bytes, and cache.bloom-max-bytes is {}",
            engine.settings.bloom_max_bytes.get()
        ),
        Refusal::NoMemory(more) => {
            format!("it needs {more} bytes, which is more than maxmemory or the system leaves")
        }
    }
}
