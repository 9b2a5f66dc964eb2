//! The server's rare, global events. Nothing here subscribes to anything per command or per key.

use std::ffi::c_void;

use redis_module::raw;

use super::enter::enter;
use super::setup::Setup;
use crate::host::{Event, Module};

impl<M: Module> Setup<M> {
    pub(super) fn listen(&mut self) {
        for id in [
            raw::REDISMODULE_EVENT_FLUSHDB,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_EVENT_CONFIG,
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
    _: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    detail: u64,
    data: *mut c_void,
) {
    let event = match (event.id, detail) {
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => Event::Flushed,
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this event's data is of this type.
            let info = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfo>() };
            Event::DbsSwapped(info.dbnum_first, info.dbnum_second)
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::RoleChanged,
        (raw::REDISMODULE_EVENT_LOADING, ..=raw::REDISMODULE_SUBEVENT_LOADING_REPL_START) => {
            Event::LoadStarted
        }
        (
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE,
        ) => Event::ReplicaOnline,
        (raw::REDISMODULE_EVENT_LOADING, ending) => {
            Event::LoadEnded { succeeded: ending == raw::REDISMODULE_SUBEVENT_LOADING_ENDED }
        }
        (raw::REDISMODULE_EVENT_CONFIG, _) => Event::ConfigChanged,
        _ => return,
    };
    // SAFETY: the server fires events under its lock.
    unsafe { enter(|module: &M| module.on_event(event)) };
}
