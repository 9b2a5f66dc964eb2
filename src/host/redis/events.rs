//! The server's events: the rare, global ones, and on request those of keys.

use std::ffi::{CStr, c_char, c_int, c_void};

use redis_module::raw;

use super::context::Ctx;
use super::enter::enter;
use super::ffi::{OK, detached};
use super::setup::Setup;
use super::string::bytes_of;
use crate::host::{Event, KeyEvents, KeyName, Module, Source};

impl<M: Module> Setup<M> {
    pub(super) fn listen(&mut self) {
        for id in [
            raw::REDISMODULE_EVENT_FLUSHDB,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_EVENT_CONFIG,
            raw::REDISMODULE_EVENT_PERSISTENCE,
            raw::REDISMODULE_EVENT_FORK_CHILD,
            raw::REDISMODULE_EVENT_SHUTDOWN,
        ] {
            // SAFETY: the context is live, and every supported server has these events.
            unsafe {
                api!(RedisModule_SubscribeToServerEvent(
                    self.ctx,
                    raw::RedisModuleEvent { id, dataver: 1 },
                    Some(fire::<M>)
                ))
            };
        }
    }
}

unsafe extern "C" fn fire<M: Module>(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    detail: u64,
    data: *mut c_void,
) {
    let event = match (event.id, detail) {
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
            // SAFETY: this event's data is of this type.
            let db = unsafe { (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum };
            Event::Flushed((db >= 0).then_some(db))
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this event's data is of this type.
            let info = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfo>() };
            Event::DbsSwapped(info.dbnum_first, info.dbnum_second)
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, role) => Event::RoleChanged {
            promoted: role == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
        },
        (raw::REDISMODULE_EVENT_LOADING, ..=raw::REDISMODULE_SUBEVENT_LOADING_REPL_START) => {
            Event::LoadStarted(match detail {
                raw::REDISMODULE_SUBEVENT_LOADING_RDB_START => Source::Snapshot,
                raw::REDISMODULE_SUBEVENT_LOADING_AOF_START => Source::Aof,
                _ => Source::Primary,
            })
        }
        (
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE,
        ) => Event::ReplicaOnline,
        (raw::REDISMODULE_EVENT_REPLICA_CHANGE, _) => Event::ReplicaOffline,
        (raw::REDISMODULE_EVENT_PERSISTENCE, raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED) => {
            Event::Saved
        }
        (raw::REDISMODULE_EVENT_FORK_CHILD, raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN) => {
            Event::Forked
        }
        (raw::REDISMODULE_EVENT_SHUTDOWN, _) => {
            // SAFETY: the context is live, under the server's lock.
            unsafe { enter(|module: &M| module.on_shutdown(&mut Ctx::new(ctx, ()))) };
            return;
        }
        (raw::REDISMODULE_EVENT_LOADING, ending) => {
            Event::LoadEnded { succeeded: ending == raw::REDISMODULE_SUBEVENT_LOADING_ENDED }
        }
        (raw::REDISMODULE_EVENT_CONFIG, _) => Event::ConfigChanged,
        _ => return,
    };
    // SAFETY: the server fires events under its lock.
    unsafe { enter(|module: &M| module.on_event(event)) };
}

/// Valkey up to 9.1.0 selects an event's database on the caller's own connection, and leaves it
/// selected (valkey-io/valkey#4024). `COPY` and `MOVE` fire these classes in another database.
pub(super) const UNSAFE_ON_VALKEY: c_int =
    raw::REDISMODULE_NOTIFY_GENERIC | raw::REDISMODULE_NOTIFY_EXPIRED;

/// Subscribes to the classes that are not among `known`, and returns those together.
pub(super) fn subscribe<M: Module>(events: KeyEvents, known: c_int) -> c_int {
    let wanted = raw::REDISMODULE_NOTIFY_EVICTED
        | match events {
            KeyEvents::Evictions => 0,
            KeyEvents::Moves => raw::REDISMODULE_NOTIFY_GENERIC,
            KeyEvents::Writes => {
                raw::REDISMODULE_NOTIFY_LOADED
                    | raw::REDISMODULE_NOTIFY_GENERIC
                    | raw::REDISMODULE_NOTIFY_STRING
                    | raw::REDISMODULE_NOTIFY_MODULE
                    | raw::REDISMODULE_NOTIFY_EXPIRED
            }
        };
    let new = wanted & !known;
    if new != 0 {
        // SAFETY: the context is static.
        unsafe { api!(RedisModule_SubscribeToKeyspaceEvents(detached(), new, Some(notify::<M>))) };
    }
    known | wanted
}

unsafe extern "C" fn notify<M: Module>(
    ctx: *mut raw::RedisModuleCtx,
    _class: c_int,
    event: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: all is live for this call, under the server's lock. The name may be on the server's
    // stack, where it cannot be shared.
    unsafe {
        let mut ctx = Ctx::new(ctx, ());
        let (event, key) =
            (CStr::from_ptr(event).to_bytes(), KeyName::new(ctx.home, bytes_of(key)));
        enter(|module: &M| module.on_key_event(&mut ctx, event, key));
    }
    OK
}
