//! What can be asked of the server without a context: its clocks and its state. None of it runs
//! another module's code, so a key may be open meanwhile.

use std::ffi::{CStr, CString};

use redis_module::raw;

use super::callback::assert_locked;
use super::ffi::{OK, detached};
use crate::time::Millis;

/// The time of the running command. From Redis 7.2 that is the server's own cached reading, which
/// costs nothing and, like key expiry, stands still within a transaction or script.
#[inline]
pub fn now() -> Millis {
    // SAFETY: the pointer is only written at load.
    let Some(cached) = (unsafe { raw::RedisModule_CachedMicroseconds }) else {
        return precise_now();
    };
    assert_locked();
    // SAFETY: the function takes no arguments, and the server's lock guards what it reads.
    unsafe { cached() / 1000 }
}

#[inline]
pub fn precise_now() -> Millis {
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_Milliseconds()) }
}

/// Time since some fixed moment, whatever is done to the system's clock.
pub fn monotonic() -> Millis {
    // SAFETY: the function takes no arguments.
    (unsafe { api!(RedisModule_MonotonicMicroseconds()) } / 1000).cast_signed()
}

/// True under `CLIENT PAUSE`, `FAILOVER` or a shutdown, when a write from a timer crashes the server.
pub fn writes_paused() -> bool {
    assert_locked();
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
}

/// The share of `maxmemory` in use as eviction reckons it, which leaves out the buffers of replicas
/// and the AOF. Zero without `maxmemory`.
pub fn used_memory_ratio() -> f64 {
    assert_locked();
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_GetUsedMemoryRatio()) }.into()
}

/// Sections that the server renders by itself. For any other it would call on the modules.
#[derive(Clone, Copy)]
pub enum Section {
    Server,
    Memory,
    Stats,
    Keyspace,
}

/// A field of `INFO`. This is slow: the server renders the whole section.
pub fn server_info(section: Section, field: &CStr) -> Option<String> {
    with_section(section, |text| text(field))
}

/// Renders a section once, and lends `body` a way to read its fields.
fn with_section<T>(
    section: Section,
    body: impl FnOnce(&dyn Fn(&CStr) -> Option<String>) -> T,
) -> T {
    assert_locked();
    let section = match section {
        Section::Server => c"server",
        Section::Memory => c"memory",
        Section::Stats => c"stats",
        Section::Keyspace => c"keyspace",
    };
    // SAFETY: a field's text is copied before the section is freed.
    unsafe {
        let info = api!(RedisModule_GetServerInfo(detached(), section.as_ptr()));
        let result = body(&|field| {
            let text = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr()));
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        });
        api!(RedisModule_FreeServerInfo(detached(), info));
        result
    }
}

#[derive(Default)]
pub struct KeyCounts {
    pub all: u64,
    pub with_expiry: u64,
}

/// Over all databases. This is slow too.
pub fn key_counts() -> KeyCounts {
    with_section(Section::Keyspace, |text| {
        let mut counts = KeyCounts::default();
        let field = |db| text(&CString::new(format!("db{db}")).ok()?);
        for line in (0..database_count()).filter_map(field) {
            let number =
                |name| line.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok());
            counts.all += number("keys=").unwrap_or(0);
            counts.with_expiry += number("expires=").unwrap_or(0);
        }
        counts
    })
}

/// The API tells only by refusing to select one more.
fn database_count() -> i32 {
    // SAFETY: the context lives as long as the module, and gets its database back.
    unsafe {
        let selected = api!(RedisModule_GetSelectedDb(detached()));
        let missing = (0..i32::MAX).find(|&db| api!(RedisModule_SelectDb(detached(), db)) != OK);
        api!(RedisModule_SelectDb(detached(), selected));
        missing.unwrap_or(i32::MAX)
    }
}

/// This is slow too.
pub fn is_valkey() -> bool {
    server_info(Section::Server, c"valkey_version").is_some()
}
