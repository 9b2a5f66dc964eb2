//! The `cache.*` settings, and what they need of the server's own.

use std::cell::Cell;
use std::ffi::CStr;

use crate::audit;
use crate::cache::Lease;
use crate::error::Result;
use crate::gate::{self, Spec};
use crate::host::redis::Setup;
use crate::host::{Flag, Host, Number, Section, Text};
use crate::observe::Naming;
use crate::syntax::SizeLimit;
use crate::time::{DAY, HOUR, Millis, TEN_YEARS};

/// Limits one use of memory, which eviction could not take back.
pub type MemoryLimit = Text<SizeLimit>;

macro_rules! settings {
    ($($register:ident $name:ident: $type:ty = $value:expr;)*) => {
        pub struct Settings {
            $(pub $name: $type,)*
            /// Kept until a setting changes, as asking the server is slow.
            memory: Cell<Option<Memory>>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $value,)* memory: Cell::default() }
            }
        }

        impl Settings {
            pub fn register<M>(&'static self, setup: &mut Setup<M>) -> Result {
                $(setup.$register(&self.$name)?;)*
                setup.load_settings()
            }
        }
    };
}

settings! {
    number lock_ttl: Number = Number::new(c"lock-ttl-ms", 3000, 1..=HOUR);
    number late_fill: Number = Number::new(c"late-fill-ms", 30_000, 0..=HOUR);
    number backoff: Number = Number::new(c"backoff-ms", 1000, 0..=HOUR);
    number pass: Number = Number::new(c"pass-ms", 1000, 0..=HOUR);
    number null_ttl: Number = Number::new(c"null-ttl-ms", 60_000, 1..=TEN_YEARS);
    number version_hold: Number = Number::new(c"version-hold-ms", 10_000, 0..=HOUR);
    number tag_history: Number = Number::new(c"tag-history-ms", 300_000, 0..=DAY);
    number jitter_percent: Number = Number::new(c"jitter-percent", 10, 0..=100);
    number bloom_max_bytes: Number = Number::bytes(c"bloom-max-bytes", 2 << 30, 1..=i64::MAX);
    text maxmemory_repeats: MemoryLimit = limit(c"maxmemory-repeats", c"10%");
    text maxmemory_waiters: MemoryLimit = limit(c"maxmemory-waiters", c"5%");
    text maxmemory_gates: MemoryLimit = limit(c"maxmemory-gates", c"5%");
    text maxmemory_tag_history: MemoryLimit = limit(c"maxmemory-tag-history", c"2%");
    text maxmemory_changes: MemoryLimit = limit(c"maxmemory-changes", c"5%");
    text maxmemory_floors: MemoryLimit = limit(c"maxmemory-floors", c"5%");
    text maxmemory_queues: MemoryLimit = limit(c"maxmemory-queues", c"0");
    text gates: Text<Vec<Spec>> = Text::new(c"gates", c"", gate::parse);
    text families: Text<Naming> = Text::new(c"families", c"", Naming::parse);
    text audit: Text<audit::Rules> = Text::new(c"audit", c"", audit::parse);
    flag bf_aliases: Flag = Flag::new(c"bf-aliases", false).fixed();
    flag plain_get: Flag = Flag::new(c"plain-get", true);
    flag trust_snapshots: Flag = Flag::new(c"trust-snapshots", false);
    flag write_behind_volatile: Flag = Flag::new(c"write-behind-volatile", false);
}

fn limit(name: &'static CStr, default: &'static CStr) -> MemoryLimit {
    Text::new(name, default, SizeLimit::parse)
}

#[derive(Clone, Copy)]
pub struct Memory {
    /// Zero if there is no limit.
    pub maxmemory: u64,
    /// What a limit's share is of: `maxmemory`, or without one the machine's memory.
    pub whole: u64,
    /// The policy is one of `allkeys-*`.
    pub evicts_any_key: bool,
}

impl Settings {
    pub fn lease(&self, lock_ttl: Option<Millis>) -> Lease {
        Lease { ttl: lock_ttl.unwrap_or(self.lock_ttl.get()), late_fill: self.late_fill.get() }
    }

    pub fn memory(&self, host: &dyn Host) -> Memory {
        let field = |name: &CStr| host.info(Section::Memory, name).unwrap_or_default();
        let size = |name| field(name).parse().ok().filter(|&bytes: &u64| bytes > 0);
        let memory = self.memory.get().unwrap_or_else(|| Memory {
            maxmemory: size(c"maxmemory").unwrap_or(0),
            whole: size(c"maxmemory").or_else(|| size(c"total_system_memory")).unwrap_or(u64::MAX),
            evicts_any_key: field(c"maxmemory_policy").starts_with("allkeys"),
        });
        self.memory.set(Some(memory));
        memory
    }

    pub(super) fn forget_memory(&self) {
        self.memory.take();
    }
}
