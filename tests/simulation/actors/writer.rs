//! A client that commits a change to a row, and then tells the cache, in any order and at any pace.

use cacheguard::cache::Condition;
use cacheguard::syntax::Invalidation;
use cacheguard::time::Millis;
use rand::seq::SliceRandom;

use super::{Actor, World};
use crate::database::Row;
use crate::event::{Event, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::scenario::Defect;

#[derive(Default)]
pub struct Writer {
    row: usize,
    committed: Row,
    /// The families that have yet to be told.
    untold: Vec<Family>,
}

impl Actor for Writer {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.node.pause_left() {
            return Some(left);
        }
        match self.untold.pop() {
            Some(family) => self.tell(world, family),
            None => self.commit(world),
        }
        let pause = world.scenario.between_writes;
        Some(if self.untold.is_empty() { world.up_to(pause) } else { world.sometimes(0.2, 20) })
    }
}

impl Writer {
    fn commit(&mut self, world: &mut World) {
        let (deleted, lag) = (world.chance(0.15), world.up_to(world.scenario.replica_lag));
        self.row = world.row();
        self.committed = world.database.commit(self.row, deleted, world.node.now + lag);
        world.node.note(Event::Committed { row: self.row, state: self.committed });
        self.untold.extend(Family::ALL);
        self.untold.shuffle(world.random);
    }

    fn tell(&self, world: &mut World, family: Family) {
        let (row, commit) = (self.row, self.committed.version);
        let (key, stale) = (Key { family, row }, world.sometimes(world.scenario.soft, 100));
        let again = Some(world.sometimes(0.1, 100)).filter(|&delay| delay > 0);
        let mut options = Invalidation { stale, again, version: None, hold: None };
        match family {
            Family::Page => {
                world.node.invalidate_tag(row, stale);
                return world.node.note(Event::TagInvalidated { row, commit, stale });
            }
            Family::Versioned if world.chance(0.3) => return self.write_through(world, key),
            Family::Versioned => {
                options.version = Some(commit);
                options.hold = Some(world.up_to(world.scenario.hold));
                world.node.invalidate(key, options);
            }
            Family::Row if stale == 0 && world.chance(0.5) => world.node.del(key),
            Family::Row => world.node.invalidate(key, options),
        }
        world.node.note(Event::Invalidated { key, commit, stale, hold: options.hold });
    }

    fn write_through(&self, world: &mut World, key: Key) {
        let (Row { version, deleted }, tags) = (self.committed, RowTags::default());
        let set = Set {
            key,
            value: (!deleted).then_some(Value { as_of: version, tags, unversioned: false }),
            content: world.content(!deleted),
            condition: if world.chance(0.1) { Condition::IfMissing } else { Condition::Always },
            version: (!world.scenario.has(Defect::WritesThroughWithoutVersion)).then_some(version),
            tags,
        };
        world.node.write(set);
    }
}
