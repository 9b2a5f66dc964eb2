//! One episode: a few thousand commands on empty servers, and then quiet until all is over.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cacheguard::time::{HOUR, Millis, NEVER};
use rand::{RngExt, SeedableRng};

use crate::actors::{Actor, Faults, FilterOwner, Reader, World, Writer};
use crate::checks::{Checks, Guarantee, Verdict, Violation, ensure, memory};
use crate::database::Database;
use crate::event::Client;
use crate::scenario::{Random, Scenario, draw_gates};
use crate::servers::Servers;

const OPERATIONS: u64 = 10_000;
/// More steps than this in one millisecond mean that the timer spins.
const MOST_STEPS_AT_ONCE: u32 = 100_000;
const LINES_SHOWN: usize = 50;

pub struct Episode {
    pub servers: Servers,
    database: Database,
    random: Random,
    /// The readers come first, so that a client's number is its place here.
    actors: Vec<Box<dyn Actor>>,
    /// When each actor goes on, unless it is parked. A random number orders each millisecond.
    agenda: BinaryHeap<Reverse<(Millis, u32, Client)>>,
    checks: Checks,
    steps_at_once: u32,
}

impl Episode {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let scenario = Scenario::draw(&mut random);
        let mut servers = Servers::new(scenario, Random::from_rng(&mut random));
        servers.trace = is_traced.then(Vec::new);
        servers.set_gates(draw_gates(&mut random));
        servers.full_sync();
        let mut actors: Vec<Box<dyn Actor>> = vec![];
        actors.extend((0..scenario.readers).map(|client| Box::new(Reader::new(client)) as _));
        actors.extend((0..scenario.writers).map(|_| Box::new(Writer::default()) as _));
        actors.extend([Box::new(Faults) as _, Box::new(FilterOwner::default()) as _]);
        let agenda = (0..actors.len()).map(|actor| Reverse((servers.now(), 0, actor))).collect();
        let (database, checks) = (Database::default(), Checks::new(scenario));
        Self { servers, database, random, actors, agenda, checks, steps_at_once: 0 }
    }

    pub fn run(&mut self) -> Verdict {
        catch_unwind(AssertUnwindSafe(|| self.play())).unwrap_or_else(|_| {
            ensure(false, Guarantee::NoPanic, None, || "see the message above".into())
        })
    }

    fn play(&mut self) -> Verdict {
        while self.servers.operations < OPERATIONS {
            self.step()?;
        }
        // All clients fall silent, whatever locks they hold.
        let end = self.servers.now() + 2 * HOUR;
        self.actors.clear();
        self.agenda.clear();
        while self.servers.timer_at() < end {
            self.step()?;
        }
        self.advance(end)?;
        memory::at_the_end(&mut self.servers)
    }

    /// Runs the timer or one actor, whichever is due first.
    fn step(&mut self) -> Verdict {
        let next = self.agenda.peek().map_or(NEVER, |Reverse((time, ..))| *time);
        let timer_at = self.servers.timer_at();
        self.advance(next.min(timer_at))?;
        if timer_at < next || (timer_at == next && self.random.random()) {
            self.servers.run_timer();
        } else if let Some(Reverse((_, _, actor))) = self.agenda.pop() {
            let Self { servers, database, checks, random, .. } = self;
            let mut world = World { scenario: servers.scenario, servers, database, checks, random };
            if let Some(delay) = self.actors[actor].step(&mut world) {
                self.schedule(actor, delay);
            }
        }
        while let Some((read, reply)) = self.servers.replies.pop() {
            if let Some(reader) = self.actors.get_mut(read.client) {
                reader.unblock(read, reply, self.servers.now());
                self.schedule(read.client, 0);
            }
        }
        self.checks.read(&self.servers.log)
    }

    fn schedule(&mut self, actor: Client, delay: Millis) {
        self.agenda.push(Reverse((self.servers.now() + delay, self.random.random(), actor)));
    }

    fn advance(&mut self, time: Millis) -> Verdict {
        self.steps_at_once += 1;
        if time > self.servers.now() {
            self.checks.at_rest(&mut self.servers, time)?;
            self.servers.clock.set(time);
            self.steps_at_once = 0;
        }
        let spins = self.steps_at_once > MOST_STEPS_AT_ONCE;
        ensure(!spins, Guarantee::NoSpinning, None, || "the timer is always due".into())
    }
}

/// Plays a failed episode again, saves its whole trace, and shows the end of that.
pub fn report(seed: u64, Violation { guarantee, key, detail }: &Violation) -> String {
    let mut episode = Episode::new(seed, true);
    episode.run().expect_err("a seed replays");
    let (now, Servers { scenario, trace, .. }) = (episode.servers.now(), episode.servers);
    let (mut lines, file) =
        (trace.unwrap(), format!("{}/simulation-{seed}.txt", env!("CARGO_TARGET_TMPDIR")));
    fs::write(&file, format!("{scenario:#?}\n{}\n", lines.join("\n"))).unwrap();
    lines.retain(|line| {
        key.is_none_or(|key| !line.contains(" in db ") || line.contains(&key.to_string()))
    });
    format!(
        "{}\n\n{guarantee:?} is broken at {now}: {detail}\nThe whole trace: {file}\n\
         To replay it: make simulate SEED={seed} OPERATIONS=1",
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
    )
}
