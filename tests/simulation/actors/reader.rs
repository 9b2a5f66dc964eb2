//! A client that reads, and loads when it gets a token. It may be slow, fail, die or repeat itself.

use cacheguard::cache::{Status, Token, Version};
use cacheguard::time::Millis;
use rand::RngExt;

use super::{Actor, World, option, span, text};
use crate::checks::Guarantee;
use crate::database::View;
use crate::event::{Client, Event, Read, Reply, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::redis::Item;
use crate::scenario::one_of;

pub struct Reader {
    client: Client,
    /// That of its transaction, or of the replica that it reads from.
    view: Option<View>,
    loads: Vec<Load>,
}

#[derive(Clone, Copy)]
struct Load {
    read: Read,
    token: Token,
    floor: Option<Version>,
    /// The age of its view when the token came.
    lag: Millis,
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

    fn unblock(&mut self, read: Read, reply: Option<Reply>, now: Millis) {
        if let Some(Reply { token, floor, .. }) = reply {
            let lag = self.lag(read.key, now);
            self.loads.extend(token.map(|token| Load { read, token, floor, lag, found: None }));
        }
    }
}

impl Reader {
    pub fn new(client: Client) -> Self {
        Self { client, view: None, loads: Vec::new() }
    }

    /// Rounded up. Versioned keys do without it.
    fn lag(&self, key: Key, now: Millis) -> Millis {
        self.view.filter(|_| key.family != Family::Versioned).map_or(0, |view| now - view.began + 1)
    }

    /// Returns whether it was a hit.
    fn fresh(&self, world: &mut World, key: Key) -> bool {
        let name = if world.chance(0.2) { "GET" } else { "CACHE.FRESH" };
        let reply = world.servers.send(self.client, key.db, &format!("{name} {key}"));
        // `GET` is for values that may be no cached rows, and so is not checked for their age.
        if name == "GET" {
            return false;
        }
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
        let now = world.servers.now();
        if world.chance(0.4) {
            let view = if world.chance(0.2) {
                world.database.replica(now)
            } else {
                world.database.primary(now)
            };
            self.view = world.chance(world.scenario.in_transaction).then_some(view);
        }
        let mut read = Read {
            lag: self.lag(key, now),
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
            let Read { key, logical, lock_ttl, wait, lag, batch, .. } = read;
            let name = if logical { "LOGICALGET" } else { "GETLOCK" };
            let early = span("EARLY", world.sometimes(0.2, world.scenario.ttl));
            let options = span("WAIT", wait) + &span("LAG", lag) + &early + &option("BATCH", batch);
            let line = format!("CACHE.{name} {key} {lock_ttl}ms WITHTTL WITHVERSION{options}");
            let reply = world.servers.send(client, key.db, &line);
            if reply.is_empty() {
                world.servers.parked.insert(client, read);
                world.servers.note(Event::Parked(read));
                return None;
            }
            self.unblock(read, world.servers.answered(read, &reply, false), world.servers.now());
            read.key.row = world.row();
        }
        Some(())
    }

    fn go_on_loading(&mut self, world: &mut World) {
        let index = world.random.random_range(0..self.loads.len());
        let Load { read: Read { key, lock_ttl, .. }, token, found, .. } = self.loads[index];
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
                3..=4 => (format!("FAILED {time}ms"), 0),
                5 => (format!("FAILED 0 PASS {time}ms"), time),
                6 if key.family == Family::Row => (format!("PASS {time}ms DROP"), time),
                _ => (format!("PASS {time}ms"), time),
            };
            let line = format!("CACHE.UNLOCK {key} {} {how}", text(token));
            let held = world.servers.send(self.client, key.db, &line) == [Item::Int(1)];
            world.servers.note(Event::Unlocked { key, token, pass, held });
            if held && how.ends_with("DROP") {
                let reply = world.servers.send(self.client, key.db, &format!("GET {key}"));
                world.expect(reply == [Item::Nil], Guarantee::DropRemovesValue);
            }
        } else if let Some(found) = found {
            world.write(found, "");
        } else {
            return self.loads[index].found = Some(query(world, self.loads[index], self.view));
        }
        // A retry, or a renewal that was under way, can bring a token back once more.
        if !world.chance(0.05) {
            self.loads.swap_remove(index);
        }
    }
}

fn query(
    world: &mut World,
    Load { read: Read { key, .. }, token, floor, lag, .. }: Load,
    view: Option<View>,
) -> Set {
    let (now, mut tags) =
        (world.servers.now(), one_of(world.random, &[RowTags::default(), RowTags::of(key.row)]));
    let mut view = view.filter(|_| lag > 0).unwrap_or(world.database.primary(now));
    let (mut version, mut unfenced) = (None, None);
    match key.family {
        Family::Row => {}
        Family::Versioned => {
            // A floor says that the row has just changed, and some loaders then ask the primary.
            if floor.is_none() || world.chance(0.7) {
                view = world.database.replica(now);
            }
            let row = view.rows[key.row];
            view.last_commit = row.version;
            unfenced = (!row.deleted && world.chance(0.03)).then_some(world.servers.log.len());
            version = unfenced.is_none().then_some(row.version);
        }
        Family::Page => {
            tags = RowTags(RowTags::of(world.row()).0 | RowTags::of(world.row()).0);
            view.rows[key.row].deleted = false;
        }
    }
    let value = Value { db: key.db, as_of: view.last_commit, tags, unfenced };
    Set {
        key,
        value: (!view.rows[key.row].deleted).then_some(value),
        token: Some(token),
        lag,
        version,
        tags,
    }
}
