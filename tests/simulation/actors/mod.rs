//! Everything that acts on the node. Others act between any two steps of an actor.

mod faults;
mod reader;
mod writer;

use cacheguard::cache::Content;
use cacheguard::time::{Millis, NEVER};
pub use faults::Faults;
use rand::RngExt;
pub use reader::Reader;
pub use writer::Writer;

use crate::database::Database;
use crate::event::{Read, Reply};
use crate::keys::{Family, Key};
use crate::node::Node;
use crate::scenario::{Random, Scenario, one_of};

pub trait Actor {
    /// Returns the time until its next step, or `None` if it is parked.
    fn step(&mut self, world: &mut World) -> Option<Millis>;

    /// Its wait is over. There is no reply if the connection was lost.
    fn unblock(&mut self, _read: Read, _reply: Option<Reply>) {
        unreachable!("only readers wait");
    }
}

pub struct World<'a> {
    pub scenario: Scenario,
    pub node: &'a mut Node,
    pub database: &'a mut Database,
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
        Key { family: one_of(self.random, &Family::ALL), row: self.row() }
    }

    /// What `SETNULL`, `SETJITTER` or `LOGICALSET` asks to store.
    fn content(&mut self, has_row: bool) -> Content {
        let fresh_until = self.node.now + 1 + self.up_to(self.scenario.ttl);
        if !has_row {
            return Content::Null { gone_at: fresh_until };
        }
        let gone_at = one_of(self.random, &[fresh_until, fresh_until, fresh_until + 100, NEVER]);
        Content::Value { fresh_until, gone_at }
    }
}
