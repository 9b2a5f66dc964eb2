//! A client that commits a change to a row, and then tells the cache, in any order and at any pace.

use cacheguard::time::Millis;
use rand::seq::SliceRandom;

use super::{Actor, OTHER, World, span};
use crate::database::Row;
use crate::event::{Event, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::redis::Item;

#[derive(Default)]
pub struct Writer {
    row: usize,
    committed: Row,
    /// The keys that have yet to be told. A page stands for the row's tag.
    untold: Vec<Key>,
}

impl Actor for Writer {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.servers.pause_left() {
            return Some(left);
        }
        match self.untold.pop() {
            Some(key) => self.tell(world, key),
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
        self.committed = world.database.commit(self.row, deleted, world.servers.now() + lag);
        world.servers.note(Event::Committed { row: self.row, state: self.committed });
        let is_told = |key: &Key| {
            key.db < if key.family == Family::Page { 1 } else { world.scenario.databases }
        };
        self.untold.extend(Key::all().filter(|key| key.row == self.row).filter(is_told));
        self.untold.shuffle(world.random);
    }

    fn tell(&self, world: &mut World, key: Key) {
        let (row, commit) = (self.row, self.committed.version);
        let (stale, mut hold) = (world.sometimes(world.scenario.soft, 100), None);
        let mut options = span("STALE", stale);
        match key.family {
            Family::Page => {
                world.servers.send(OTHER, key.db, &format!("CACHE.INVALIDATETAG t{row}{options}"));
                return world.servers.note(Event::TagInvalidated { row, commit, stale });
            }
            Family::Versioned if world.chance(0.3) => return self.write_through(world, key),
            Family::Versioned => {
                let time = *hold.insert(world.up_to(world.scenario.hold));
                options += &format!(" VERSION {commit} HOLD {time}ms");
            }
            Family::Row => {}
        }
        if options.is_empty() && world.chance(0.5) {
            world.del(key);
        } else {
            options += &span("AGAIN", world.sometimes(0.1, 100));
            let reply =
                world.servers.send(OTHER, key.db, &format!("CACHE.INVALIDATE {key}{options}"));
            if matches!(&reply[0], Item::Error(error) if error.ends_with("keep the floor")) {
                hold = Some(0);
            }
        }
        world.servers.note(Event::Invalidated { key, commit, stale, hold });
    }

    fn write_through(&self, world: &mut World, key: Key) {
        let (Row { version, deleted }, tags) = (self.committed, RowTags::default());
        let value =
            (!deleted).then_some(Value { db: key.db, as_of: version, tags, unversioned: false });
        let condition = if world.chance(0.1) { " NX" } else { "" };
        world.write(Set { key, value, token: None, version: Some(version), tags }, condition);
    }
}
