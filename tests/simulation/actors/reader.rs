//! A client that reads, and loads when it gets a token. It may be slow, fail, die or repeat itself.

use cacheguard::cache::{Status, Token, Version};
use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, World, option, span, text};
use crate::event::{Client, Event, Read, Reply, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::redis::Item;
use crate::scenario::one_of;

pub struct Reader {
    client: Client,
    loads: Vec<Load>,
}

#[derive(Clone, Copy)]
struct Load {
    read: Read,
    token: Token,
    floor: Option<Version>,
    /// `None` until the query has taken its snapshot.
    found: Option<Set>,
}

impl Actor for Reader {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.servers.pause_left() {
            let key = world.key();
            self.fresh(world, key);
            return Some(world.up_to(left));
        }
        if self.loads.is_empty() {
            self.read(world)?;
        } else {
            self.go_on_loading(world);
        }
        let scenario = world.scenario;
        Some(match self.loads.len() {
            0 => world.up_to(scenario.between_reads),
            _ if world.chance(0.02) => world.up_to(4 * scenario.lock_ttl),
            loads => world.up_to(scenario.query_time) / loads as Millis,
        })
    }

    fn unblock(&mut self, read: Read, reply: Option<Reply>) {
        if let Some(Reply { token, floor, .. }) = reply {
            self.loads.extend(token.map(|token| Load { read, token, floor, found: None }));
        }
    }
}

impl Reader {
    pub fn new(client: Client) -> Self {
        Self { client, loads: Vec::new() }
    }

    /// Returns whether it was a hit.
    fn fresh(&self, world: &mut World, key: Key) -> bool {
        let reply = world.servers.send(self.client, key.db, &format!("CACHE.FRESH {key}"));
        let Some(value) = reply[0].text().map(Value::parse) else { return false };
        let (status, value) = (Status::Hit, Some(value));
        let reply = Reply { status, value, token: None, is_handed_over: false, floor: None };
        world.servers.note(Event::Answered { client: self.client, key, reply, waited: false });
        true
    }

    /// Reads one key, or several for one query. Returns `None` if it is parked.
    fn read(&mut self, world: &mut World) -> Option<()> {
        let (client, key) = (self.client, world.key());
        if world.chance(0.3) && self.fresh(world, key) {
            return Some(());
        }
        let mut read = Read {
            client,
            key,
            logical: world.chance(0.3),
            lock_ttl: 1 + world.up_to(world.scenario.lock_ttl),
            wait: world.sometimes(0.7, world.scenario.wait),
            batch: world.chance(0.2).then(|| world.random.random()),
        };
        let keys = if read.batch.is_some() { world.random.random_range(1..=4) } else { 1 };
        if keys > 1 {
            read.wait = 0;
        }
        for _ in 0..keys {
            let Read { key, logical, lock_ttl, wait, batch, .. } = read;
            let name = if logical { "LOGICALGET" } else { "GETLOCK" };
            let early = span("EARLY", world.sometimes(0.2, world.scenario.ttl));
            let options = span("WAIT", wait) + &early + &option("BATCH", batch);
            let line = format!("CACHE.{name} {key} {lock_ttl}ms WITHTTL WITHVERSION{options}");
            let reply = world.servers.send(client, key.db, &line);
            if reply.is_empty() {
                world.servers.parked.insert(client, read);
                world.servers.note(Event::Parked(read));
                return None;
            }
            self.unblock(read, world.servers.answered(read, &reply, false));
            read.key.row = world.row();
        }
        Some(())
    }

    fn go_on_loading(&mut self, world: &mut World) {
        let index = world.random.random_range(0..self.loads.len());
        let Load { read: Read { key, lock_ttl, .. }, token, floor, found } = self.loads[index];
        if world.chance(0.2) {
            let other = 1 + world.up_to(world.scenario.lock_ttl);
            let lock_ttl = one_of(world.random, &[lock_ttl, other]);
            let line = format!("CACHE.RENEW {key} {} {lock_ttl}ms", text(token));
            let held = world.servers.send(self.client, key.db, &line) == [Item::Int(1)];
            return world.servers.note(Event::Renewed { key, token, lock_ttl, held });
        }
        if world.chance(world.scenario.trouble) {
            let time = world.sometimes(0.8, 50);
            let (how, pass) = match world.random.random_range(0..8) {
                0 => return self.loads.clear(),
                1..=2 => (String::new(), 0),
                3..=5 => (format!("FAILED {time}ms"), 0),
                _ => (format!("PASS {time}ms"), time),
            };
            let line = format!("CACHE.UNLOCK {key} {} {how}", text(token));
            let held = world.servers.send(self.client, key.db, &line) == [Item::Int(1)];
            world.servers.note(Event::Unlocked { key, token, pass, held });
        } else if let Some(found) = found {
            world.write(found, "");
        } else {
            return self.loads[index].found = Some(query(world, key, token, floor));
        }
        // A retry, or a renewal that was under way, can bring a token back once more.
        if !world.chance(0.05) {
            self.loads.swap_remove(index);
        }
    }
}

fn query(world: &mut World, key: Key, token: Token, floor: Option<Version>) -> Set {
    let mut tags = one_of(world.random, &[RowTags::default(), RowTags::of(key.row)]);
    let (mut row, mut as_of) = (world.database.primary[key.row], world.database.last_commit);
    let (mut version, mut unversioned) = (None, false);
    match key.family {
        Family::Row => {}
        Family::Versioned => {
            // A floor says that the row has just changed, and some loaders then ask the primary.
            if floor.is_none() || world.chance(0.7) {
                row = world.database.read_replica(key.row, world.servers.now());
            }
            (as_of, unversioned) = (row.version, !row.deleted && world.chance(0.03));
            version = (!unversioned).then_some(row.version);
        }
        Family::Page => {
            tags = RowTags(RowTags::of(world.row()).0 | RowTags::of(world.row()).0);
            row.deleted = false;
        }
    }
    let value = (!row.deleted).then_some(Value { db: key.db, as_of, tags, unversioned });
    Set { key, value, token: Some(token), version, tags }
}
