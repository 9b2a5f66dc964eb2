//! What the engine can ask of a server at any time.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ops::Deref;
use std::rc::Rc;

use cacheguard::host::{
    Argument, BlockedId, Deferred, Flags, Host, KeyCounts, Node, NodeId, Section,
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
    scenario: Scenario,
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
        (field == c"maxmemory").then(|| (64 << 20).to_string())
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
    fn redirect_get(&self, _: Option<&'static CStr>) {}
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
