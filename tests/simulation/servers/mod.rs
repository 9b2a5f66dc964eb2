//! A primary and its replica, the clock, and the log of what clients have seen of them.

mod faults;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::rc::Rc;

use cacheguard::host::{Event as ServerEvent, Module};
use cacheguard::time::Millis;
use rand::{RngExt, SeedableRng};

use crate::event::{Client, Event, Read, Reply};
use crate::keys::Key;
use crate::redis::{Batch, Command, Item, Output, Process, Server};
use crate::scenario::{PASS, Random, Scenario};

pub struct Servers {
    pub scenario: Scenario,
    pub clock: Rc<Cell<Millis>>,
    pub primary: Server,
    pub replica: Server,
    /// The commands that clients have sent.
    pub operations: u64,
    /// Each with its time, and the primary's offset in the replication stream.
    pub log: Vec<(Millis, u64, Event)>,
    /// Every command, reply and event as text, if it is wanted.
    pub trace: Option<Vec<String>>,
    pub parked: BTreeMap<Client, Read>,
    /// The waits that have ended, for their clients.
    pub replies: Vec<(Read, Option<Reply>)>,
    /// What is on its way to the replica.
    link: VecDeque<Batch>,
    cut_until: Millis,
    gates: String,
    random: Random,
}

impl Servers {
    pub fn new(scenario: Scenario, mut random: Random) -> Self {
        let clock = Rc::new(Cell::new(1_000_000));
        let [mut primary, mut replica] = [(); 2].map(|()| start(&clock, scenario, &mut random));
        replica.process.is_replica.set(true);
        primary.start();
        replica.start();
        let (operations, log, trace, parked, replies, link, cut_until, gates) = Default::default();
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
            link,
            cut_until,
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
        self.log.push((self.now(), self.primary.process.offset.get(), event));
    }

    /// Runs a command on the primary. Apart from a filter's, it may fail only for lack of memory.
    pub fn send(&mut self, client: Client, db: i32, line: &str) -> Vec<Item> {
        self.operations += 1;
        let argv = line.split_ascii_whitespace().map(Into::into).collect();
        let reply = self.primary.run(client, &Command { db, argv });
        self.show(format_args!("client {client} in db {db}: {line} -> {reply:?}"));
        if let [Item::Error(error)] = &reply[..] {
            assert!(error.starts_with("OOM") || line.starts_with("CACHE.BF"), "{error}");
        }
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

    pub fn timer_at(&self) -> Millis {
        self.primary.process.timer_at.get().min(self.replica.process.timer_at.get()).max(self.now())
    }

    pub fn run_timer(&mut self) {
        if self.replica.process.timer_at.get() <= self.now() {
            return self.replica.run_timer();
        }
        self.primary.run_timer();
        // The timer's invalidations show only in what is replicated.
        let effects = self.primary.data.effects.iter().filter(|it| it.argv.len() > 2);
        let events: Vec<_> = effects
            .filter_map(|Command { db, argv }| match &argv[2][..] {
                b"again.1" | b"change.1" => Some(Event::Repeated(Key::named(*db, &argv[1]))),
                b"tag.1" => Some(Event::TagInvalidated {
                    row: (argv[1][1] - b'0').into(),
                    commit: 0,
                    stale: 0,
                }),
                _ => None,
            })
            .collect();
        events.into_iter().for_each(|event| self.note(event));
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

    pub fn evict(&mut self, key: Key) {
        self.primary.evict(key.name());
        self.replicate();
        self.note(Event::Removed { key, is_evicted: true });
    }
}

fn start(clock: &Rc<Cell<Millis>>, scenario: Scenario, random: &mut Random) -> Server {
    let server = Server::new(Process::new(clock.clone(), scenario, Random::from_rng(random)));
    let settings = &server.engine.settings;
    settings.late_fill.set(scenario.late_fill);
    settings.pass.set(PASS);
    settings.version_hold.set(scenario.hold);
    settings.tag_history.set(scenario.history_age);
    for (limit, bytes) in [
        (&settings.maxmemory_tag_history, scenario.history_bytes),
        (&settings.maxmemory_waiters, scenario.waiters_bytes),
        (&settings.maxmemory_gates, scenario.gates_bytes),
        (&settings.maxmemory_changes, scenario.changes_bytes),
        (&settings.maxmemory_floors, scenario.floors_bytes),
        (&settings.maxmemory_repeats, scenario.repeats_bytes),
    ] {
        limit.set(bytes.to_string().as_bytes()).unwrap();
    }
    server
}
