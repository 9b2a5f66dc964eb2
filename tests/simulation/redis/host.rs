//! What the engine can ask of a server at any time.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ops::Deref;
use std::rc::Rc;

use cacheguard::host::{
    Argument, BlockedId, Deferred, Flags, Host, KeyCounts, KeyEvents, Node, NodeId, Section,
};
use cacheguard::time::{Millis, NEVER};
use rand::RngExt;
use redis_module::raw;

use crate::scenario::{DATABASES, Memory, Random, Scenario};

/// A server's state outside its keys, which it shares with its engine and its blocked clients.
#[derive(Clone)]
pub struct Process(Rc<State>);

pub struct State {
    pub clock: Rc<Cell<Millis>>,
    pub timer_at: Cell<Millis>,
    pub paused_until: Cell<Millis>,
    pub is_replica: Cell<bool>,
    pub is_loading: Cell<bool>,
    pub memory: Cell<Memory>,
    /// Replies to blocked clients that have yet to go out.
    pub answers: RefCell<Vec<(BlockedId, Box<dyn Deferred>)>>,
    started: Millis,
    /// How many batches of effects its data has had.
    pub offset: Cell<u64>,
    /// That of its replica, if one is connected.
    pub acknowledged: Cell<Option<u64>>,
    pub watches_commands: Cell<bool>,
    pub watches_keys: Cell<bool>,
    /// The one that the module writes.
    pub file: Cell<Option<Vec<u8>>>,
    /// The offset of the snapshot on its disk.
    pub saved: Cell<u64>,
    pub scenario: Scenario,
    random: RefCell<Random>,
}

impl Process {
    pub fn new(clock: Rc<Cell<Millis>>, scenario: Scenario, random: Random) -> Self {
        Self(Rc::new(State {
            started: clock.get(),
            clock,
            timer_at: NEVER.into(),
            paused_until: 0.into(),
            is_replica: false.into(),
            is_loading: false.into(),
            memory: Cell::default(),
            answers: RefCell::default(),
            offset: 0.into(),
            acknowledged: None.into(),
            watches_commands: false.into(),
            watches_keys: false.into(),
            file: None.into(),
            saved: 0.into(),
            scenario,
            random: random.into(),
        }))
    }
}

impl Deref for Process {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Host for Process {
    fn now(&self) -> Millis {
        self.clock.get()
    }
    fn precise_now(&self) -> Millis {
        self.now()
    }
    fn unix_micros(&self) -> i64 {
        self.now() * 1000
    }
    fn monotonic(&self) -> Millis {
        self.now() - self.started + 5000
    }
    fn has_run_too_long(&self, _: Millis) -> bool {
        self.random.borrow_mut().random_bool(self.scenario.slowness)
    }
    fn seed(&self) -> [u8; 32] {
        self.random.borrow_mut().random()
    }
    fn run_timer_by(&self, time: Millis) {
        self.timer_at.update(|due| due.min(time))
    }
    fn flags(&self) -> Flags {
        let Memory { used, evicts } = self.memory.get();
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        Flags(
            flag(used > 1.0, raw::REDISMODULE_CTX_FLAGS_OOM)
                | flag(used > 0.75, raw::REDISMODULE_CTX_FLAGS_OOM_WARNING)
                | flag(self.scenario.has_aof, raw::REDISMODULE_CTX_FLAGS_AOF)
                | flag(evicts, raw::REDISMODULE_CTX_FLAGS_EVICT)
                | flag(self.is_replica(), raw::REDISMODULE_CTX_FLAGS_SLAVE)
                | flag(self.is_loading.get(), raw::REDISMODULE_CTX_FLAGS_LOADING),
        )
    }
    fn is_replica(&self) -> bool {
        self.is_replica.get()
    }
    fn writes_paused(&self) -> bool {
        self.paused_until.get() > self.now()
    }
    fn used_memory_ratio(&self) -> f64 {
        self.memory.get().used
    }
    fn info(&self, _: Section, field: &CStr) -> Option<String> {
        Some(match field.to_bytes() {
            b"maxmemory" => (64 << 20).to_string(),
            b"master_repl_offset" => self.offset.get().to_string(),
            b"connected_slaves" => u8::from(self.acknowledged.get().is_some()).to_string(),
            b"slave0" => format!("state=online,offset={},lag=0", self.acknowledged.get()?),
            b"rdb_changes_since_last_save" => (self.offset.get() - self.saved.get()).to_string(),
            _ => return None,
        })
    }
    fn key_counts(&self) -> KeyCounts {
        KeyCounts::default()
    }
    fn has_database(&self, db: i32) -> bool {
        (0..DATABASES).contains(&db)
    }
    fn saves_aux(&self) -> bool {
        self.scenario.saves_aux
    }
    fn describe_client(&self, id: u64) -> String {
        format!("id={id}")
    }
    fn log_warning(&self, _: &str) {}
    fn string(&self, bytes: &[u8]) -> Box<dyn Argument> {
        Box::new(bytes.to_vec())
    }
    fn watch_commands(&self, on: bool) {
        self.watches_commands.set(on)
    }
    fn watch_keys(&self, events: KeyEvents) {
        self.watches_keys.update(|on| on || matches!(events, KeyEvents::Writes))
    }
    fn write_file(&self, _: &str, contents: &[u8]) {
        self.file.set(Some(contents.into()))
    }
    fn take_file(&self, _: &str) -> Option<Vec<u8>> {
        self.file.take()
    }
    fn fingerprint(&self, _: &str) -> Option<u64> {
        Some(self.saved.get() + 1)
    }
    fn nodes(&self) -> (Vec<Node>, usize) {
        (Vec::new(), 0)
    }
    fn send(&self, _: &NodeId, _: &[u8]) -> bool {
        false
    }
    fn arrives_by_slot_import(&self, _: &[u8]) -> bool {
        false
    }
}
