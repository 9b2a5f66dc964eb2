//! A primary and its replica, the clock, and the log of what clients have seen of them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use cacheguard::host::{Event as ServerEvent, Module};
use cacheguard::time::Millis;
use rand::{RngExt, SeedableRng};

use crate::event::{Client, Event, Read, Reply};
use crate::keys::Key;
use crate::redis::{Command, Item, Output, Process, REPLAY, Server};
use crate::scenario::{Memory, Random, Scenario};

pub struct Servers {
    pub scenario: Scenario,
    pub clock: Rc<Cell<Millis>>,
    pub primary: Server,
    pub replica: Server,
    /// The commands that clients have sent.
    pub operations: u64,
    pub log: Vec<(Millis, Event)>,
    /// Every command, reply and event as text, if it is wanted.
    pub trace: Option<Vec<String>>,
    pub parked: BTreeMap<Client, Read>,
    /// The waits that have ended, for their clients.
    pub replies: Vec<(Read, Option<Reply>)>,
    gates: String,
    random: Random,
}

impl Servers {
    pub fn new(scenario: Scenario, mut random: Random) -> Self {
        let clock = Rc::new(Cell::new(1_000_000));
        let [primary, replica] = [(); 2].map(|()| start(&clock, scenario, &mut random));
        replica.process.is_replica.set(true);
        let (operations, log, trace, parked, replies, gates) = Default::default();
        Self {
            scenario,
            clock,
            primary,
            replica,
            operations,
            log,
            trace,
            parked,
            replies,
            gates,
            random,
        }
    }

    pub fn now(&self) -> Millis {
        self.clock.get()
    }

    pub fn pause_left(&self) -> Option<Millis> {
        Some(self.primary.process.paused_until.get() - self.now()).filter(|&left| left > 0)
    }

    fn show(&mut self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>9}  {line}", self.clock.get()));
        }
    }

    pub fn note(&mut self, event: Event) {
        self.show(format_args!("    {event:?}"));
        self.log.push((self.now(), event));
    }

    /// Runs a command on the primary. The only error that a client may get is for lack of memory.
    pub fn send(&mut self, client: Client, db: i32, line: &str) -> Vec<Item> {
        self.operations += 1;
        let argv = line.split_ascii_whitespace().map(Into::into).collect();
        let reply = self.primary.run(client, &Command { db, argv });
        self.show(format_args!("client {client} in db {db}: {line} -> {reply:?}"));
        assert!(
            !matches!(&reply[..], [Item::Error(error)] if !error.starts_with("OOM")),
            "{reply:?}"
        );
        self.replicate();
        reply
    }

    /// Notes the reply to a locking read. Returns `None` for an error.
    pub fn answered(&mut self, read: Read, items: &[Item], waited: bool) -> Option<Reply> {
        let Some(reply) = Reply::parse(items) else {
            assert!(self.primary.process.memory.get().is_full(), "{items:?}");
            self.note(Event::Left(read.client));
            return None;
        };
        if let Some(token) = reply.token {
            self.note(Event::Granted { read, token, floor: reply.floor });
        }
        self.note(Event::Answered { client: read.client, key: read.key, reply, waited });
        Some(reply)
    }

    fn replicate(&mut self) {
        for effect in std::mem::take(&mut self.primary.data.effects) {
            assert_eq!(self.replica.run(REPLAY, &effect), [Item::Text("OK".into())]);
        }
        self.replica.data.effects.clear();
    }

    pub fn timer_at(&self) -> Millis {
        self.primary.process.timer_at.get().min(self.replica.process.timer_at.get()).max(self.now())
    }

    pub fn run_timer(&mut self) {
        if self.replica.process.timer_at.get() <= self.now() {
            return self.replica.run_timer();
        }
        self.primary.run_timer();
        // A repeat shows only in what is replicated.
        let effects = self.primary.data.effects.iter();
        let repeats = effects.filter(|it| it.argv.get(2).is_some_and(|kind| kind == b"again.1"));
        let keys: Vec<_> = repeats.map(|it| Key::named(it.db, &it.argv[1])).collect();
        keys.into_iter().for_each(|key| self.note(Event::Repeated(key)));
        self.replicate();
        let mut undelivered = Vec::new();
        for (client, answer) in self.primary.process.answers.take() {
            let (read, output) =
                (self.parked.remove(&client).expect("one reply"), Output::default());
            answer.send(&&output);
            let mut reply = self.answered(read, &output.0.take(), true);
            if let Some(lost) = reply.take_if(|_| self.random.random_bool(0.02)) {
                undelivered.push((read.key, lost.token, answer));
            }
            self.replies.push((read, reply));
        }
        for (key, token, answer) in undelivered {
            self.primary.engine.on_event(ServerEvent::Undelivered(answer));
            token.inspect(|&token| self.note(Event::Unlocked { key, token, pass: 0, held: true }));
        }
    }

    pub fn disconnect(&mut self, client: Client) {
        if let Some(read) = self.parked.remove(&client) {
            self.primary.engine.on_event(ServerEvent::ClientLeft(client));
            self.replies.push((read, None));
            self.note(Event::Left(client));
        }
    }

    pub fn set_gates(&mut self, setting: String) {
        for Server { engine, .. } in [&self.primary, &self.replica] {
            engine.settings.gates.set(setting.as_bytes()).unwrap();
            engine.on_event(ServerEvent::ConfigChanged);
        }
        self.gates.clone_from(&setting);
        self.note(Event::GatesSet(setting));
    }

    /// Loaders keep their tokens, and bring them to the new primary.
    pub fn restart(&mut self, failover: bool) {
        while let Some(&client) = self.parked.keys().next() {
            self.disconnect(client);
        }
        self.primary.process.memory.take();
        if failover {
            std::mem::swap(&mut self.primary, &mut self.replica);
            for (server, is_replica) in [(&self.primary, false), (&self.replica, true)] {
                server.process.is_replica.set(is_replica);
                server.engine.on_event(ServerEvent::RoleChanged);
            }
        } else {
            let snapshot = self.primary.save();
            self.primary = start(&self.clock, self.scenario, &mut self.random);
            self.primary.load(snapshot);
        }
        if !failover || self.random.random() {
            self.replica.load(self.primary.save());
        }
        self.primary.engine.on_event(ServerEvent::ReplicaOnline);
        self.note(Event::Restarted { failover });
        self.note(Event::Memory(Memory::default()));
        self.set_gates(self.gates.clone());
    }

    pub fn evict(&mut self, key: Key) {
        self.primary.evict(key.name());
        self.replicate();
        self.note(Event::Removed(key));
    }
}

fn start(clock: &Rc<Cell<Millis>>, scenario: Scenario, random: &mut Random) -> Server {
    let server = Server::new(Process::new(clock.clone(), scenario, Random::from_rng(random)));
    let settings = &server.engine.settings;
    settings.late_fill.set(scenario.late_fill);
    settings.version_hold.set(scenario.hold);
    settings.tag_history.set(scenario.history_age);
    for (limit, bytes) in [
        (&settings.maxmemory_tag_history, scenario.history_bytes),
        (&settings.maxmemory_waiters, scenario.waiters_bytes),
        (&settings.maxmemory_gates, scenario.gates_bytes),
        (&settings.maxmemory_repeats, scenario.repeats_bytes),
    ] {
        limit.set(bytes.to_string().as_bytes()).unwrap();
    }
    server.engine.on_event(ServerEvent::ConfigChanged);
    server
}
