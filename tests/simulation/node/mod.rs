//! A server and its replica. This stands where `src/engine` and Redis do, and decides nothing: it
//! keeps the keys, asks the product's rules in the engine's order, and logs what they say.

mod faults;
mod keyspace;
mod read;
mod timer;
mod write;

use std::collections::BTreeMap;

use cacheguard::cache::{DbKey, Lease, Schedule, State};
use cacheguard::gate::{Clock, Gates, HEARTBEAT};
use cacheguard::time::{Millis, NEVER};
use cacheguard::wait::{WaitList, WaiterId};
use keyspace::{Change, Keyspace};
use rand::RngExt;
pub use timer::PAUSE_RETRY;

use crate::event::{Client, Event, Read, Reply};
use crate::keys::Key;
use crate::scenario::{Defect, Random, Scenario};

pub struct Node {
    pub scenario: Scenario,
    pub now: Millis,
    pub timer_at: Millis,
    /// The commands that clients have sent.
    pub operations: u64,
    pub log: Vec<(Millis, Event)>,
    /// The waits that have ended, for their clients.
    pub replies: Vec<(Read, Option<Reply>)>,
    pub primary: Keyspace,
    pub replica: Keyspace,
    pub waiters: WaitList<Read>,
    pub gates: Gates,
    pub clock: Clock,
    pub repeats: Schedule,
    pub paused_until: Millis,
    parked: BTreeMap<Client, WaiterId>,
    sweep_at: Millis,
    names: Vec<DbKey>,
    random: Random,
}

impl Node {
    pub fn new(scenario: Scenario, mut random: Random) -> Self {
        Self {
            scenario,
            now: 1_000_000,
            timer_at: NEVER,
            operations: 0,
            log: Vec::new(),
            replies: Vec::new(),
            primary: Keyspace::new(random.random()),
            replica: Keyspace::new(random.random()),
            waiters: WaitList::new(),
            gates: Gates::new(),
            clock: Clock::new(),
            repeats: Schedule::new(),
            paused_until: 0,
            parked: BTreeMap::new(),
            sweep_at: 0,
            names: Key::all().map(Key::db_key).collect(),
            random,
        }
    }

    pub fn note(&mut self, event: Event) {
        self.log.push((self.now, event));
    }

    pub fn pause_left(&self) -> Option<Millis> {
        Some(self.paused_until - self.now).filter(|&left| left > 0)
    }

    fn name(&self, key: Key) -> DbKey {
        self.names[key.index()].clone()
    }

    fn lease(&self, ttl: Millis) -> Lease {
        Lease { ttl, late_fill: self.scenario.late_fill }
    }

    fn state(&self, key: Key) -> State {
        self.primary.state(key, self.now)
    }

    fn run_timer_by(&mut self, time: Millis) {
        self.timer_at = self.timer_at.min(time.max(self.now));
    }

    /// Stores a state, and tells the replica and the waiters.
    fn put(&mut self, key: Key, state: State, change: Change) {
        let name = self.name(key);
        let effect = self.primary.put(key, &name, state, change, self.now);
        self.replica.apply(key, &name, effect);
        if !self.scenario.has(Defect::ChangesWakeNobody) && self.waiters.wake_by(&name, 0) {
            self.run_timer_by(0);
        }
    }

    fn wake_queues(&mut self) {
        if self.waiters.queue_heads().next().is_some() {
            self.run_timer_by(0);
        }
    }

    fn with_gates<T>(&mut self, body: impl FnOnce(&mut Gates, &WaitList<Read>, Millis) -> T) -> T {
        let (had_loads, paused) = (self.gates.has_loads(), self.pause_left().is_some());
        let now = self.gates.read_clock(&mut self.clock, self.now, paused);
        let result = body(&mut self.gates, &self.waiters, now);
        if !had_loads && self.gates.has_loads() {
            self.run_timer_by(self.now + HEARTBEAT);
        }
        result
    }
}
