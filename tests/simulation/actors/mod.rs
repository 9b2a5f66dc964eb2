//! Everything that acts on the servers. Others act between any two steps of an actor.

mod faults;
mod filter;
mod outbox;
mod reader;
mod writer;

use std::fmt::Display;

use cacheguard::cache::Token;
use cacheguard::time::{Millis, NEVER};
pub use faults::Faults;
pub use filter::FilterOwner;
use rand::RngExt;
pub use reader::Reader;
pub use writer::Writer;

use crate::checks::{Checks, Guarantee};
use crate::database::Database;
use crate::event::Restart::*;
use crate::event::{Client, Event, Read, Reply, Set};
use crate::keys::{Family, Key};
use crate::redis::Item;
use crate::scenario::{Random, Scenario, one_of};
use crate::servers::Servers;

/// Every client that is no reader.
const OTHER: Client = 1000;

pub trait Actor {
    /// Returns the time until its next step, or `None` if it is parked.
    fn step(&mut self, world: &mut World) -> Option<Millis>;

    /// Its wait is over. There is no reply if the connection was lost.
    fn unblock(&mut self, _read: Read, _reply: Option<Reply>, _now: Millis) {
        unreachable!("only readers wait");
    }
}

pub struct World<'a> {
    pub scenario: Scenario,
    pub servers: &'a mut Servers,
    pub database: &'a mut Database,
    pub checks: &'a Checks,
    pub random: &'a mut Random,
}

impl World<'_> {
    fn chance(&mut self, share: f64) -> bool {
        self.random.random_bool(share)
    }

    fn up_to(&mut self, longest: Millis) -> Millis {
        self.random.random_range(0..=longest)
    }

    /// A random time for a `share` of the calls, and zero for the rest.
    fn sometimes(&mut self, share: f64, longest: Millis) -> Millis {
        if self.chance(share) { self.random.random_range(1..=longest) } else { 0 }
    }

    fn row(&mut self) -> usize {
        self.random.random_range(0..self.scenario.rows)
    }

    fn key(&mut self) -> Key {
        let db = self.random.random_range(0..self.scenario.databases);
        Key { db, family: one_of(self.random, &Family::ALL), row: self.row() }
    }

    fn del(&mut self, key: Key) {
        self.servers.send(OTHER, key.db, &format!("DEL {key}"));
        self.servers.note(Event::Removed { key, is_evicted: false });
    }

    fn restart(&mut self) {
        self.servers
            .restart(one_of(self.random, &[Switchover, Failover, Shutdown, ShutdownNoSave, Crash]));
    }

    fn expect(&mut self, holds: bool, guarantee: Guarantee) {
        if !holds {
            self.servers.note(Event::Broken(guarantee));
        }
    }

    /// Sends one of the three commands that write. Returns its reply, unless memory is full.
    fn write(&mut self, set: Set, options: &str) -> Option<Vec<Item>> {
        let (key, ttl) = (set.key, format!("{}ms", 1 + self.up_to(self.scenario.ttl)));
        let ttl = if set.value.is_some() && self.chance(0.02) { "never" } else { &ttl };
        let mut line = match (set.value, self.random.random_range(0..4)) {
            (None, _) => format!("CACHE.SETNULL {key} {ttl}{options}"),
            (Some(value), 0) => format!("CACHE.LOGICALSET {key} {value} {ttl}{options}"),
            (Some(value), 1) => {
                format!("CACHE.LOGICALSET {key} {value} {ttl} STALE 100ms{options}")
            }
            (Some(value), _) => format!("CACHE.SETJITTER {key} {value} {ttl}{options}"),
        };
        line += &option("TOKEN", set.token.map(text));
        line += &span("LAG", set.lag);
        line += &option("VERSION", set.version);
        line += &option("TAGS", Some(set.tags.0.count_ones()).filter(|&count| count > 0));
        line.extend(set.tags.rows().map(|row| format!(" t{row}")));
        let reply = self.servers.send(OTHER, key.db, &line);
        if let Item::Error(_) = reply[0] {
            return None;
        }
        self.servers
            .note(Event::Wrote(set, reply[0].int().map(|ttl| if ttl < 0 { NEVER } else { ttl })));
        Some(reply)
    }
}

fn option(name: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(" {name} {value}")).unwrap_or_default()
}

/// An option that is left out if it is zero.
fn span(name: &str, span: Millis) -> String {
    if span == 0 { String::new() } else { format!(" {name} {span}ms") }
}

fn text(token: Token) -> String {
    String::from_utf8(token.text().into()).unwrap()
}
