//! What a callback can ask of the server: its state, its keys, and the publishing of a change.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;

use redis_module::raw;
use smallvec::SmallVec;

use super::{Key, KeyMut, OK, OwnedStr, Reply, Str};
use crate::time::{Millis, NEVER};

/// The context of one call from the server.
pub struct Ctx<'call>(pub(super) *mut raw::RedisModuleCtx, PhantomData<&'call ()>);

/// The class of a keyspace event.
#[derive(Clone, Copy)]
pub enum Class {
    Generic = raw::REDISMODULE_NOTIFY_GENERIC as isize,
    String = raw::REDISMODULE_NOTIFY_STRING as isize,
    Module = raw::REDISMODULE_NOTIFY_MODULE as isize,
}

/// An argument of a command that is replicated or written to the AOF.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    /// Shared with the server, not copied.
    Str(&'a Str),
    /// Copied each time. A string kept for a fixed word would save 3% of a fill, but one huge batch
    /// could overflow its 23-bit reference count, which crashes Redis 8.
    Bytes(&'a [u8]),
    Int(i64),
}

impl Word<'_> {
    /// Lends the words to `body` as the server's strings.
    pub(super) fn lend(words: &[Self], body: impl FnOnce(&[*mut raw::RedisModuleString])) {
        let mut owned = SmallVec::<[_; 8]>::with_capacity(words.len());
        let mut keep = |string: OwnedStr| {
            let pointer = string.raw();
            owned.push(string);
            pointer
        };
        let pointer = |word: &Self| match *word {
            Word::Str(string) => string.raw(),
            Word::Bytes(bytes) => keep(OwnedStr::new(bytes)),
            Word::Int(number) => keep(OwnedStr::from_integer(number)),
        };
        body(&words.iter().map(pointer).collect::<SmallVec<[_; 8]>>());
    }
}

impl<'call> Ctx<'call> {
    /// # Safety
    /// `ctx` is the context of a callback that is running, and `'call` ends with it.
    #[inline]
    pub(super) unsafe fn from_raw(ctx: *mut raw::RedisModuleCtx) -> Self {
        Self(ctx, PhantomData)
    }

    #[inline]
    pub fn reply(&self) -> Reply<'call> {
        Reply(self.0, PhantomData)
    }

    /// Looks a key up as a read does: it counts a keyspace hit or miss, and marks the key as used.
    #[inline]
    pub fn read<'a>(&'a self, name: &'a Str) -> Key<'a> {
        Key::open(self, name, raw::REDISMODULE_READ)
    }

    /// As [`Self::read`], but leaves the key as likely to be evicted as it was.
    pub fn peek<'a>(&'a self, name: &'a Str) -> Key<'a> {
        Key::open(self, name, raw::REDISMODULE_READ | raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    /// Opens a key for changing, which by itself aborts no `WATCH`. Whoever does change it must
    /// replicate that and call [`Self::changed`]. No other key can be open meanwhile.
    #[inline]
    pub fn write<'a>(&'a mut self, name: &'a Str) -> KeyMut<'a> {
        KeyMut(Key::open(self, name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE))
    }

    /// Tells `WATCH`, client-side caches and keyspace subscribers of a change.
    pub fn changed(&mut self, name: &Str, class: Class, event: &CStr) {
        self.modified(name);
        self.notify(name, class, event);
    }

    /// As [`Self::changed`], with no keyspace event.
    #[inline]
    pub fn modified(&mut self, name: &Str) {
        // SAFETY: the context and the string are live.
        unsafe { api!(RedisModule_SignalModifiedKey(self.0, name.raw())) };
    }

    /// One more keyspace event for a change that has been told.
    pub fn notify(&mut self, name: &Str, class: Class, event: &CStr) {
        // SAFETY: the context and the strings are live, and `&mut` shows that no key is open.
        unsafe {
            api!(RedisModule_NotifyKeyspaceEvent(
                self.0,
                class as c_int,
                event.as_ptr(),
                name.raw()
            ))
        };
    }

    /// Sends a command to the replicas and the AOF in place of the running one.
    pub fn replicate(&self, command: &CStr, words: &[Word]) {
        Word::lend(words, |argv| {
            // SAFETY: "v" takes a vector of strings and its length.
            unsafe {
                api!(RedisModule_Replicate(
                    self.0,
                    command.as_ptr(),
                    c"v".as_ptr(),
                    argv.as_ptr(),
                    argv.len()
                ))
            };
        });
    }

    /// Replicates `command name args...`.
    pub fn replicate_on_key(&self, command: &CStr, name: &Str, args: &[&Str]) {
        // SAFETY: the format describes the arguments, and `&Str` is the server's own pointer.
        unsafe {
            api!(RedisModule_Replicate(
                self.0,
                command.as_ptr(),
                c"sv".as_ptr(),
                name.raw(),
                args.as_ptr(),
                args.len()
            ))
        };
    }

    /// Replicates `SET name value [PXAT expiry]`.
    pub fn replicate_set(&self, name: &Str, value: &Str, expiry: Millis) {
        let format = if expiry == NEVER { c"ss" } else { c"sscl" };
        // SAFETY: the format describes the arguments, or the first two of them.
        unsafe {
            api!(RedisModule_Replicate(
                self.0,
                c"SET".as_ptr(),
                format.as_ptr(),
                name.raw(),
                value.raw(),
                c"PXAT".as_ptr(),
                expiry
            ))
        };
    }

    /// Replicates the running command as it was received.
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is that of a command.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.0)) };
    }

    /// Hides an argument of the running command from `MONITOR` and `SLOWLOG`.
    pub fn redact(&self, position: usize) {
        // The AOF's reader never drops the copy of the arguments that this makes, so the next call
        // would write through a stale one.
        if self.flags().any(raw::REDISMODULE_CTX_FLAGS_LOADING) {
            return;
        }
        // SAFETY: the server checks the position.
        unsafe { api!(RedisModule_RedactClientCommandArgument(self.0, position as c_int)) };
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is live.
        Flags(unsafe { api!(RedisModule_GetContextFlags(self.0)) }.cast_unsigned())
    }

    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb(self.0)) }
    }

    /// Returns false if there is no such database.
    pub fn select(&mut self, db: i32) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb(self.0, db)) == OK }
    }

    /// Unlike [`Flags::replica`], this is also true of a cluster replica that has just started and
    /// not yet turned to its primary.
    pub fn is_replica(&self) -> bool {
        let (flags, mut node) = (self.flags(), 0);
        if flags.cluster() {
            let none = std::ptr::null_mut();
            const ID_LEN: usize = raw::REDISMODULE_NODE_ID_LEN as usize;
            let mut id = [0; ID_LEN + 1];
            // SAFETY: a cluster node has an id, which the server gives without a NUL and takes
            // with one. The outputs that are not wanted may be null.
            unsafe {
                api!(RedisModule_GetMyClusterID()).copy_to(id.as_mut_ptr(), ID_LEN);
                api!(RedisModule_GetClusterNodeInfo(
                    self.0,
                    id.as_ptr(),
                    none,
                    none,
                    none.cast(),
                    &mut node
                ));
            }
        }
        flags.replica() || node.cast_unsigned() & raw::REDISMODULE_NODE_SLAVE != 0
    }

    /// Whether a client's command on this key would run here, rather than be redirected. Timers
    /// must ask, as the server checks only commands; Redis 7 tells only by refusing a call.
    pub fn serves(&mut self, name: &Str) -> bool {
        // SAFETY: "s" takes a string, no key is open, and the reply is freed once.
        !self.flags().cluster()
            || unsafe {
                let reply =
                    api!(RedisModule_Call(self.0, c"EXISTS".as_ptr(), c"s".as_ptr(), name.raw()));
                !reply.is_null() && {
                    api!(RedisModule_FreeCallReply(reply));
                    true
                }
            }
    }

    /// A field of `INFO`. This is slow: the server renders the whole section.
    pub fn server_info(&self, section: &CStr, field: &CStr) -> Option<String> {
        // SAFETY: the field's text is copied before the section is freed.
        unsafe {
            let info = api!(RedisModule_GetServerInfo(self.0, section.as_ptr()));
            let text = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr()));
            let value =
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
            api!(RedisModule_FreeServerInfo(self.0, info));
            value
        }
    }
}

/// The state of the server and of the calling client.
#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    /// For a callback that has no context, and so no client.
    pub fn of_server() -> Self {
        // SAFETY: the server allows a null context here.
        Self(unsafe { api!(RedisModule_GetContextFlags(std::ptr::null_mut())) }.cast_unsigned())
    }

    fn any(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    /// At this instant, which in a full cache says little: see [`Ctx::out_of_memory`].
    pub fn over_maxmemory(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_OOM)
    }

    /// `maxmemory` is set, with a policy that evicts.
    pub fn evicts(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    pub fn replica(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_SLAVE)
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

/// The time of the running command. From Redis 7.2 that is the server's own cached reading, which
/// costs nothing and, like key expiry, stands still within a transaction or script.
#[inline]
pub fn now() -> Millis {
    // SAFETY: the function takes no arguments, and its pointer is only written at load.
    unsafe {
        raw::RedisModule_CachedMicroseconds.map_or_else(precise_now, |cached| cached() / 1000)
    }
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
    // SAFETY: the function takes no arguments.
    unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
}
