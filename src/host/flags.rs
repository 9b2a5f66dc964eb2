//! What `GetContextFlags` tells.

use redis_module::raw;

/// The state of the server and of the calling client.
#[derive(Clone, Copy)]
pub struct Flags(pub u32);

impl Flags {
    fn any(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    /// At this instant, which in a full cache says little: eviction keeps it hovering at the limit.
    pub fn over_maxmemory(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    /// More than three quarters of `maxmemory` are used.
    pub fn nearly_full(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_OOM_WARNING)
    }

    /// `maxmemory` is set, with a policy that evicts.
    pub fn evicts(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub fn replica(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_SLAVE)
    }

    pub fn has_aof(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub fn resp3(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_RESP3)
    }

    /// A replica whose link to its primary is down.
    pub fn cut_off(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICA_IS_STALE)
    }

    pub fn cluster(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    /// The command comes from the primary's link or from the AOF. No client's write runs during a
    /// load, so the server-wide loading flag is proof enough of the second.
    pub fn replaying(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    /// The server is in the middle of a script or a load, where it still reads the cluster bus.
    pub fn interrupted(self) -> bool {
        self.any(
            raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LOADING
                | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING,
        )
    }

    pub fn in_multi(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_MULTI)
    }

    pub fn loading(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    /// False in `MULTI`, in scripts and on replicas.
    pub fn may_block(self) -> bool {
        !self.any(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_SLAVE,
        )
    }
}
