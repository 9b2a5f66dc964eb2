//! A client that changes a row and tells the cache, in any order and at any pace. It may announce the
//! change first or late, roll it back, or die.

use cacheguard::cache::Version;
use cacheguard::time::Millis;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::outbox::Outbox;
use super::{Actor, OTHER, World, span};
use crate::checks::Guarantee;
use crate::database::Row;
use crate::event::{Event, Set};
use crate::keys::{Family, Key, RowTags, Value};
use crate::redis::Item;

/// A page's key stands for its row's tag.
#[derive(Clone, Copy)]
enum Step {
    Open(Key),
    Commit(usize),
    /// Writes a value that nothing fences.
    Put(Key),
    Tell(Key),
}

#[derive(Default)]
pub struct Writer {
    /// The last is next.
    steps: Vec<Step>,
    /// The transaction's id, if it is announced.
    id: Option<u32>,
    keeps: bool,
    stale: Millis,
    /// Its version is zero if the transaction was rolled back.
    committed: Row,
    committed_at: Option<Millis>,
    /// How long before its opening the row was committed, if it opens late.
    lag: Millis,
    outbox: Outbox,
}

impl Actor for Writer {
    fn step(&mut self, world: &mut World) -> Option<Millis> {
        if let Some(left) = world.servers.pause_left() {
            return Some(left);
        }
        for (key, commit) in self.outbox.take_lost(world) {
            self.invalidate(world, key, commit, 0, "");
        }
        match self.steps.pop() {
            None => self.begin(world),
            Some(_) if self.id.is_some() && world.chance(world.scenario.trouble / 10.0) => {
                *self = Self::default()
            }
            Some(Step::Open(key)) => self.open(world, key),
            Some(Step::Commit(row)) => self.commit(world, row),
            Some(Step::Put(key)) => {
                let (as_of, unfenced) = (self.committed.version, Some(world.servers.log.len()));
                let value = Some(Value { db: key.db, as_of, tags: RowTags::default(), unfenced });
                world.write(
                    Set {
                        key,
                        value,
                        token: None,
                        lag: 0,
                        version: None,
                        tags: RowTags::default(),
                    },
                    "",
                );
            }
            Some(Step::Tell(key)) => self.tell(world, key),
        }
        // The timer has not yet had its turn, which a fault at a random time seldom finds.
        if world.chance(world.scenario.restarts_after_writes) {
            world.restart();
        }
        let pause = world.scenario.between_writes;
        Some(if self.steps.is_empty() { world.up_to(pause) } else { world.sometimes(0.2, 20) })
    }
}

impl Writer {
    fn begin(&mut self, world: &mut World) {
        let (row, databases) = (world.row(), world.scenario.databases);
        let is_told = |key: &Key| key.db < if key.family == Family::Page { 1 } else { databases };
        let mut keys: Vec<_> = Key::all().filter(|key| key.row == row).filter(is_told).collect();
        self.id = world.chance(world.scenario.announced).then(|| world.random.random());
        (self.keeps, self.stale) = (world.chance(0.3), world.sometimes(world.scenario.soft, 100));
        keys.shuffle(world.random);
        self.steps.extend(keys.iter().copied().map(Step::Tell));
        keys.retain(|key| self.id.is_some() && key.family != Family::Versioned);
        let puts = keys.iter().filter(|key| key.family == Family::Row && world.chance(0.1));
        self.steps.extend(puts.copied().map(Step::Put));
        (self.committed_at, self.lag) = (None, 0);
        let opens_late = world.chance(0.2);
        self.steps.extend((!opens_late).then_some(Step::Commit(row)));
        // A slow transaction prolongs its changes.
        for _ in 0..if world.chance(0.1) { 2 } else { 1 } {
            keys.shuffle(world.random);
            self.steps.extend(keys.iter().copied().map(Step::Open));
        }
        self.steps.extend(opens_late.then_some(Step::Commit(row)));
    }

    fn keep(&self, key: Key) -> &'static str {
        if self.keeps && key.family == Family::Row { " KEEP" } else { "" }
    }

    fn open(&mut self, world: &mut World, key: Key) {
        let (id, time, stale) =
            (self.id.unwrap(), 1 + world.up_to(world.scenario.open), self.stale);
        self.invalidate(world, key, 0, stale, &format!(" OPEN {id} {time}ms{}", self.keep(key)));
        world.servers.note(Event::Opened { key, id, time, stale });
        self.lag = self.committed_at.map_or(0, |at| world.servers.now() - at + 1);
    }

    fn commit(&mut self, world: &mut World, row: usize) {
        let (deleted, lag) = (world.chance(0.15), world.up_to(world.scenario.replica_lag));
        (self.committed, self.committed_at) = (Row::default(), Some(world.servers.now()));
        if self.id.is_none() || world.chance(0.9) {
            self.committed = world.database.commit(row, deleted, world.servers.now(), lag);
            world.servers.note(Event::Committed { row, state: self.committed, id: self.id });
        }
    }

    fn tell(&mut self, world: &mut World, key: Key) {
        let (commit, stale) = (self.committed.version, world.sometimes(world.scenario.soft, 100));
        match (key.family, self.id) {
            (Family::Versioned, _) if commit == 0 => {}
            (Family::Versioned, _) if world.chance(0.3) => {
                let condition = if world.chance(0.1) { " NX" } else { "" };
                world.write(
                    Set {
                        version: Some(commit),
                        lag: 0,
                        ..self.row_as_value(key, RowTags::default())
                    },
                    condition,
                );
            }
            (Family::Versioned, _) => {
                let hold = world.up_to(world.scenario.hold);
                let options = span("STALE", stale) + &span("AGAIN", world.sometimes(0.1, 100));
                let line =
                    format!("CACHE.INVALIDATE {key} VERSION {commit} HOLD {hold}ms{options}");
                world.servers.send(OTHER, key.db, &line);
                world.servers.note(Event::Invalidated {
                    key,
                    commit,
                    stale,
                    hold: Some(hold),
                    keeps: false,
                });
            }
            (_, Some(id)) => self.close(world, key, id),
            (Family::Row, None) if stale == 0 && world.chance(0.5) => {
                world.del(key);
                world.servers.note(Event::Invalidated {
                    key,
                    commit,
                    stale,
                    hold: None,
                    keeps: false,
                });
            }
            (family, None) => {
                let again = span("AGAIN", world.sometimes(0.1, 100));
                self.invalidate(
                    world,
                    key,
                    commit,
                    stale,
                    if family == Family::Row { &again } else { "" },
                );
            }
        }
    }

    fn close(&mut self, world: &mut World, key: Key, id: u32) {
        let (commit, close) = (self.committed.version, format!(" CLOSE {id}"));
        let tags = if world.chance(0.2) { RowTags::of(key.row) } else { RowTags::default() };
        let writes_through =
            key.family == Family::Row && commit > 0 && !self.keeps && world.chance(0.4);
        if writes_through
            && let Some(reply) =
                world.write(self.row_as_value(key, tags), &(close.clone() + " WITHMARK"))
        {
            world.servers.note(Event::Invalidated {
                key,
                commit,
                stale: 0,
                hold: None,
                keeps: false,
            });
            self.outbox.add(world, key, commit, &reply);
        } else {
            // A value that is about to expire may be gone all the same.
            let fresh = |world: &mut World, margin| {
                world
                    .servers
                    .send(OTHER, key.db, &format!("CACHE.FRESH {key} {margin}ms"))
                    .remove(0)
            };
            let must_keep = !self.keep(key).is_empty()
                && self.stale == 0
                && !world.scenario.limits_changes()
                && world.checks.is_open(key, id, world.servers.now());
            let before = if must_keep { fresh(world, 1) } else { Item::Nil };
            self.invalidate(world, key, commit, self.stale, &(close + self.keep(key)));
            let is_kept = before == Item::Nil || before == fresh(world, 0);
            world.expect(is_kept, Guarantee::KeepLeavesValue);
        }
        world.servers.note(Event::Closed { key, id });
        // A retry can bring it once more.
        if world.chance(0.05) {
            self.steps.push(Step::Tell(key));
        }
    }

    fn row_as_value(&self, key: Key, tags: RowTags) -> Set {
        let Row { version, deleted } = self.committed;
        let value =
            (!deleted).then_some(Value { db: key.db, as_of: version, tags, unfenced: None });
        Set { key, value, token: None, lag: self.lag, version: None, tags }
    }

    /// Invalidates a key or a tag, and leaves the mark to the outbox.
    fn invalidate(
        &mut self,
        world: &mut World,
        key: Key,
        commit: Version,
        stale: Millis,
        options: &str,
    ) {
        let (row, keeps) = (key.row, options.starts_with(" CLOSE") && options.ends_with("KEEP"));
        let (command, event) = match key.family {
            Family::Page => {
                (format!("INVALIDATETAG t{row}"), Event::TagInvalidated { row, commit, stale })
            }
            _ => (
                format!("INVALIDATE {key}"),
                Event::Invalidated { key, commit, stale, hold: None, keeps },
            ),
        };
        let mark = if commit > 0 && world.chance(0.8) { " WITHMARK" } else { "" };
        let line = format!("CACHE.{command}{}{options}{mark}", span("STALE", stale));
        let reply = world.servers.send(OTHER, key.db, &line);
        world.servers.note(event);
        self.outbox.add(world, key, commit, &reply);
    }
}
