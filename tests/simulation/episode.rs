//! One episode: a few thousand commands on an empty node, and then quiet until all is over.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cacheguard::time::{HOUR, Millis, NEVER};
use rand::{RngExt, SeedableRng};

use crate::actors::{Actor, Faults, Reader, World, Writer};
use crate::checks::{Checks, Guarantee, Verdict, Violation, ensure};
use crate::database::Database;
use crate::event::Client;
use crate::keys::Key;
use crate::node::Node;
use crate::scenario::{Defect, Random, Scenario, draw_gates};

const OPERATIONS: u64 = 10_000;
/// More steps than this in one millisecond mean that the timer spins.
const MOST_STEPS_AT_ONCE: u32 = 100_000;
const LINES_SHOWN: usize = 50;

pub struct Episode {
    seed: u64,
    pub node: Node,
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
    pub fn new(seed: u64, defect: Option<Defect>) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let scenario = Scenario::draw(&mut random, defect);
        let mut node = Node::new(scenario, Random::from_rng(&mut random));
        node.set_gates(draw_gates(&mut random));
        let mut actors: Vec<Box<dyn Actor>> = vec![];
        actors.extend((0..scenario.readers).map(|client| Box::new(Reader::new(client)) as _));
        actors.extend((0..scenario.writers).map(|_| Box::new(Writer::default()) as _));
        actors.push(Box::new(Faults));
        let agenda = (0..actors.len()).map(|actor| Reverse((node.now, 0, actor))).collect();
        let (database, checks) = (Database::default(), Checks::new(scenario));
        Self { seed, node, database, random, actors, agenda, checks, steps_at_once: 0 }
    }

    pub fn run(&mut self) -> Verdict {
        catch_unwind(AssertUnwindSafe(|| self.play())).unwrap_or_else(|_| {
            ensure(false, Guarantee::NoPanic, None, || "see the message above".into())
        })
    }

    fn play(&mut self) -> Verdict {
        while self.node.operations < OPERATIONS {
            self.step()?;
        }
        // All clients fall silent, whatever locks they hold.
        let end = self.node.now + 2 * HOUR;
        self.actors.clear();
        self.agenda.clear();
        while self.node.timer_at < end {
            self.step()?;
        }
        self.advance(end)?;
        self.checks.at_the_end(&mut self.node)
    }

    /// Runs the timer or one actor, whichever is due first.
    fn step(&mut self) -> Verdict {
        let next = self.agenda.peek().map_or(NEVER, |Reverse((time, ..))| *time);
        let timer_at = self.node.timer_at;
        self.advance(next.min(timer_at))?;
        if timer_at < next || (timer_at == next && self.random.random()) {
            self.node.run_timer();
        } else if let Some(Reverse((_, _, actor))) = self.agenda.pop() {
            let Self { node, database, random, .. } = self;
            let mut world = World { scenario: node.scenario, node, database, random };
            if let Some(delay) = self.actors[actor].step(&mut world) {
                self.schedule(actor, delay);
            }
        }
        while let Some((read, reply)) = self.node.replies.pop() {
            if let Some(reader) = self.actors.get_mut(read.client) {
                reader.unblock(read, reply);
                self.schedule(read.client, 0);
            }
        }
        self.checks.read(&self.node.log)
    }

    fn schedule(&mut self, actor: Client, delay: Millis) {
        self.agenda.push(Reverse((self.node.now + delay, self.random.random(), actor)));
    }

    fn advance(&mut self, time: Millis) -> Verdict {
        self.steps_at_once += 1;
        if time > self.node.now {
            self.checks.at_rest(&self.node, time)?;
            (self.node.now, self.steps_at_once) = (time, 0);
        }
        let spins = self.steps_at_once > MOST_STEPS_AT_ONCE;
        ensure(!spins, Guarantee::NoSpinning, None, || "the timer is always due".into())
    }

    /// A line for each event, or only for those that can concern one key.
    pub fn trace(&self, key: Option<Key>) -> Vec<String> {
        let events = self.node.log.iter();
        let events = events.filter(|(_, it)| key.zip(it.key()).is_none_or(|(a, b)| a == b));
        events.map(|(time, event)| format!("{time:>9}  {event}")).collect()
    }

    /// Saves the whole trace, and shows its end.
    pub fn report(&self, Violation { guarantee, key, detail }: &Violation) -> String {
        let (seed, scenario) = (self.seed, self.node.scenario);
        let file = format!("{}/simulation-{seed}.txt", env!("CARGO_TARGET_TMPDIR"));
        fs::write(&file, format!("{scenario:#?}\n{}\n", self.trace(None).join("\n"))).unwrap();
        let (lines, mut report) = (self.trace(*key), String::new());
        for line in &lines[lines.len().saturating_sub(LINES_SHOWN)..] {
            writeln!(report, "{line}").unwrap();
        }
        format!(
            "{report}\n{guarantee:?} is broken at {}: {detail}\nThe whole trace: {file}\n\
             To replay it: make simulate SEED={seed} OPERATIONS=1",
            self.node.now
        )
    }
}
