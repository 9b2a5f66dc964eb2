//! A client that reads, and loads when it gets a token. It may be slow, fail, die or repeat itself.

use cacheguard::cache::{Condition, Token, Version};
use cacheguard::gate::Outcome;
use cacheguard::syntax::Release;
use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, World};
use crate::event::{Client, Read, Reply, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::scenario::{Defect, one_of};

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
    found: Option<Found>,
}

#[derive(Clone, Copy)]
struct Found {
    value: Option<Value>,
    version: Option<Version>,
    tags: RowTags,
}

impl Actor for Reader {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.node.pause_left() {
            let key = world.key();
            world.node.fresh(self.client, key);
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
        if let Some(Reply { answer, floor, .. }) = reply {
            self.loads.extend(answer.token.map(|token| Load { read, token, floor, found: None }));
        }
    }
}

impl Reader {
    pub fn new(client: Client) -> Self {
        Self { client, loads: Vec::new() }
    }

    /// Reads one key, or several for one query. Returns `None` if it is parked.
    fn read(&mut self, world: &mut World) -> Option<()> {
        let (client, key) = (self.client, world.key());
        if world.chance(0.3) && world.node.fresh(client, key) {
            return Some(());
        }
        let mut read = Read {
            client,
            key,
            logical: world.chance(0.3),
            lock_ttl: 1 + world.up_to(world.scenario.lock_ttl),
            early: world.sometimes(0.2, world.scenario.ttl),
            wait: world.sometimes(0.7, world.scenario.wait),
            batch: world.chance(0.2).then(|| world.random.random()),
        };
        let keys = if read.batch.is_some() { world.random.random_range(1..=4) } else { 1 };
        if keys > 1 {
            read.wait = 0;
        }
        for _ in 0..keys {
            let reply = world.node.read(read)?;
            self.unblock(read, Some(reply));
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
            return world.node.renew(key, token, lock_ttl);
        }
        if world.chance(world.scenario.trouble) {
            let time = Some(world.sometimes(0.8, 50));
            let (how, outcome) = match world.random.random_range(0..8) {
                0 => return self.loads.clear(),
                1 => (Release::Done, Outcome::Cancelled),
                2 => (Release::Done, Outcome::Succeeded),
                3..=5 => (Release::Failed { backoff: time }, Outcome::Failed),
                _ => (Release::Pass { window: time }, Outcome::Succeeded),
            };
            world.node.unlock(key, token, how, outcome);
        } else if let Some(found) = found {
            fill(world, key, token, found);
        } else {
            return self.loads[index].found = Some(query(world, key, floor));
        }
        // A retry, or a renewal that was under way, can bring a token back once more.
        if !world.chance(0.05) {
            self.loads.swap_remove(index);
        }
    }
}

fn query(world: &mut World, key: Key, floor: Option<Version>) -> Found {
    let mut tags = one_of(world.random, &[RowTags::default(), RowTags::of(key.row)]);
    let (mut row, mut as_of) = (world.database.primary[key.row], world.database.last_commit);
    let (mut version, mut unversioned) = (None, false);
    match key.family {
        Family::Row => {}
        Family::Versioned => {
            // A floor says that the row has just changed, and some loaders then ask the primary.
            if floor.is_none() || world.chance(0.7) {
                row = world.database.read_replica(key.row, world.node.now);
            }
            (as_of, unversioned) = (row.version, !row.deleted && world.chance(0.03));
            version = (!unversioned).then_some(row.version);
        }
        Family::Page => {
            tags = RowTags(RowTags::of(world.row()).0 | RowTags::of(world.row()).0);
            row.deleted = false;
        }
    }
    Found { value: (!row.deleted).then_some(Value { as_of, tags, unversioned }), version, tags }
}

fn fill(world: &mut World, key: Key, token: Token, Found { value, version, tags }: Found) {
    let content = world.content(value.is_some());
    let mut set =
        Set { key, value, content, condition: Condition::Fill(Some(token)), version, tags };
    match world.scenario.defect {
        Some(Defect::FillsWithoutToken) => set.condition = Condition::Always,
        Some(Defect::FillsWithoutVersion) => set.version = None,
        _ => {}
    }
    world.node.write(set);
}
