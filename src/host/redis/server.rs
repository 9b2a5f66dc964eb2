//! [`Host`] for a real server.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::time::UNIX_EPOCH;

use redis_module::raw;

use super::ffi::{OK, detached};
use super::filter::Filter;
use super::info::with_section;
use super::string::RedisString;
use super::timer::{Timer, precise_now};
use super::{clients, cluster, events, files, log, slot_import};
use crate::host::{Argument, Flags, Host, KeyCounts, KeyEvents, Module, Node, NodeId, Section};
use crate::time::Millis;

/// The module owns this, so it is only ever used under the server's lock.
pub(super) struct Redis<M> {
    pub timer: &'static Timer,
    pub filter: Filter,
    /// The classes of keyspace event that it subscribes to, or never will.
    pub key_events: Cell<i32>,
    pub is_valkey: bool,
    pub module: PhantomData<M>,
}

impl<M: Module> Host for Redis<M> {
    /// From Redis 7.2 the server has a cached reading, which costs nothing.
    fn now(&self) -> Millis {
        // SAFETY: the pointer is only written at load, and the function takes no arguments.
        unsafe { raw::RedisModule_CachedMicroseconds.map_or_else(precise_now, |get| get() / 1000) }
    }

    fn precise_now(&self) -> Millis {
        precise_now()
    }

    fn unix_micros(&self) -> i64 {
        UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
    }

    fn monotonic(&self) -> Millis {
        self.monotonic_micros() / 1000
    }

    fn monotonic_micros(&self) -> i64 {
        // SAFETY: the function takes no arguments.
        unsafe { api!(RedisModule_MonotonicMicroseconds()) }.cast_signed()
    }

    fn seed(&self) -> [u8; 32] {
        rand::random()
    }

    fn run_timer_by(&self, time: Millis) {
        self.timer.run_by::<M>(time);
    }

    fn flags(&self) -> Flags {
        // SAFETY: the server allows a null context here.
        Flags(unsafe { api!(RedisModule_GetContextFlags(std::ptr::null_mut())) }.cast_unsigned())
    }

    fn is_replica(&self) -> bool {
        self.flags().replica() || cluster::is_replica()
    }

    fn writes_paused(&self) -> bool {
        // SAFETY: the function takes no arguments.
        unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 }
    }

    fn used_memory_ratio(&self) -> f64 {
        // SAFETY: the function takes no arguments.
        unsafe { api!(RedisModule_GetUsedMemoryRatio()) }.into()
    }

    fn info(&self, section: Section, field: &CStr) -> Option<String> {
        with_section(section, |text| text(field))
    }

    fn key_counts(&self) -> KeyCounts {
        with_section(Section::Keyspace, |text| {
            let mut counts = KeyCounts::default();
            let field = |db| text(&CString::new(format!("db{db}")).ok()?);
            for line in (0..).take_while(|&db| self.has_database(db)).filter_map(field) {
                let number =
                    |name| line.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok());
                counts.all += number("keys=").unwrap_or(0);
                counts.with_expiry += number("expires=").unwrap_or(0);
            }
            counts
        })
    }

    /// The API tells only by refusing to select it.
    fn has_database(&self, db: i32) -> bool {
        // SAFETY: the context is static, and opens no key.
        unsafe { api!(RedisModule_SelectDb(detached(), db)) == OK }
    }

    fn saves_aux(&self) -> bool {
        // SAFETY: the function takes no arguments.
        unsafe { api!(RedisModule_GetTypeMethodVersion()) >= 5 }
    }

    fn describe_client(&self, id: u64) -> String {
        clients::describe(id)
    }

    fn log_warning(&self, message: &str) {
        log::log_warning(message);
    }

    fn string(&self, bytes: &[u8]) -> Box<dyn Argument> {
        Box::new(RedisString::new(bytes))
    }

    fn watch_commands(&self, on: bool) {
        self.filter.switch::<M>(on);
    }

    fn watch_keys(&self, events: KeyEvents) {
        self.key_events.set(events::subscribe::<M>(events, self.key_events.get()));
    }

    fn reports_moves(&self) -> bool {
        !self.is_valkey
    }

    fn write_file(&self, name: &str, contents: &[u8]) {
        if let Err(error) = files::write(name, contents) {
            self.log_warning(&format!("cannot write {name:?}: {error}"));
        }
    }

    fn take_file(&self, name: &str) -> Option<Vec<u8>> {
        files::take(name).ok()
    }

    fn fingerprint(&self, name: &str) -> Option<u64> {
        files::fingerprint(name).ok()
    }

    fn nodes(&self) -> (Vec<Node>, usize) {
        cluster::nodes()
    }

    fn send(&self, to: &NodeId, message: &[u8]) -> bool {
        cluster::send(to, message)
    }

    fn arrives_by_slot_import(&self, name: &[u8]) -> bool {
        slot_import::arrives_by_slot_import(name)
    }
}
