//! The RDB and the AOF, and stopping and starting.

use std::rc::Rc;

use cacheguard::cache::Entry;
use cacheguard::engine::Engine;
use cacheguard::engine::bloom::StoredFilter;
use cacheguard::host::{
    Context, Event, EventClass, Host, Key, KeyMut, KeyName, Module, Native, Source,
};
use cacheguard::key::DbKey;
use cacheguard::time::Millis;

use super::{Command, Item, OpenKey, REPLAY, Server};

/// The effects of one command or of one run of the timer, which Redis sends as a transaction.
#[derive(Clone)]
pub struct Batch {
    pub at: Millis,
    pub offset: u64,
    pub commands: Rc<[Command]>,
}

type Payload = Vec<u8>;
type Load = fn(&mut OpenKey, &[u8]);

#[derive(Clone, Default)]
pub struct Snapshot {
    offset: u64,
    keys: Vec<(DbKey, Load, Payload, Millis)>,
    aux: Payload,
}

/// With an AOF, the snapshot is its base.
#[derive(Default)]
pub struct Disk {
    snapshot: Snapshot,
    aof: Vec<Batch>,
    synced: usize,
}

impl From<Snapshot> for Disk {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, ..Self::default() }
    }
}

impl Disk {
    pub fn sync(&mut self) {
        self.synced = self.aof.len();
    }

    pub fn lose_after(&mut self, time: Millis) {
        self.aof.truncate(self.aof.partition_point(|batch| batch.at <= time).max(self.synced));
    }
}

fn save<T: Native<Engine>>(key: &OpenKey) -> Option<(Load, Payload)> {
    let mut payload = Payload::default();
    T::save(key.engine, key.native()?, &mut payload);
    let load: Load = |key, mut payload| {
        let value = T::load(key.engine, &mut payload, Some(KeyName::from(&key.name)), T::VERSION);
        key.set_native(value.unwrap());
    };
    Some((load, payload))
}

fn save_string(key: &OpenKey) -> Option<(Load, Payload)> {
    let load: Load = |key, payload| key.set_string(payload.into(), 0);
    Some((load, key.string()?.to_vec()))
}

impl Server {
    pub fn save(&mut self) -> Snapshot {
        let mut snapshot = Snapshot { offset: self.process.offset.get(), ..Snapshot::default() };
        for (name, stored) in &mut self.data.keys {
            let key = OpenKey { engine: &self.engine, name: name.clone(), stored };
            let saved = save_string(&key)
                .or_else(|| save::<Entry>(&key))
                .or_else(|| save::<StoredFilter>(&key));
            snapshot
                .keys
                .extend(saved.map(|(load, payload)| (name.clone(), load, payload, key.expiry())));
        }
        if self.process.saves_aux() {
            Entry::save_aux(&self.engine, &mut snapshot.aux);
        }
        snapshot
    }

    pub fn append(&mut self, batch: &Batch) {
        if self.process.scenario.has_aof {
            self.disk.aof.push(batch.clone());
        }
    }

    pub fn replay(&mut self, batch: &Batch) {
        for command in batch.commands.iter() {
            assert!(!matches!(self.run(REPLAY, command)[0], Item::Error(_)));
        }
        self.data.effects.clear();
        self.process.offset.set(batch.offset);
    }

    /// Loads what is on its disk.
    pub fn load(&mut self, source: Source) {
        let Snapshot { offset, keys, aux } = self.disk.snapshot.clone();
        if source == Source::Primary {
            self.data.keys.clear();
            self.engine.on_event(Event::Flushed(None));
        }
        self.process.offset.set(offset);
        self.process.is_loading.set(true);
        self.engine.on_event(Event::LoadStarted(source));
        for (name, load, payload, expiry) in keys {
            let has_expired = source == Source::Snapshot && expiry < self.process.now();
            let mut key = self.key(name.clone());
            load(&mut key, &payload);
            key.set_expiry(expiry);
            // It has been read, but is freed without ever being linked.
            if key.stored.take_if(|_| has_expired).is_none() {
                self.callback(REPLAY, &Command::default(), |ctx| {
                    ctx.notify((&name).into(), EventClass::Generic, c"loaded");
                    Ok(())
                });
            }
        }
        if !aux.is_empty() {
            Entry::load_aux(&self.engine, &mut &aux[..], Entry::VERSION).unwrap();
        }
        self.disk.aof.clone().iter().for_each(|batch| self.replay(batch));
        self.disk.sync();
        self.process.is_loading.set(false);
        self.engine.on_event(Event::LoadEnded { succeeded: true });
    }

    pub fn shut_down(&mut self, saves: bool) {
        if saves && !self.process.scenario.has_aof {
            self.disk = self.save().into();
            self.engine.on_event(Event::Saved);
        }
        self.process.saved.set(self.disk.snapshot.offset);
        self.callback(0, &Command::default(), |ctx| {
            ctx.engine.on_shutdown(ctx);
            Ok(())
        });
    }

    /// Starts with the files that another process has left.
    pub fn start_from(&mut self, old: Self) {
        self.process.saved.set(old.disk.snapshot.offset);
        self.process.file.swap(&old.process.file);
        self.disk = old.disk;
        self.start();
        self.load(if self.process.scenario.has_aof { Source::Aof } else { Source::Snapshot });
    }

    pub fn start(&mut self) {
        self.callback(0, &Command::default(), |ctx| {
            ctx.engine.on_start(ctx);
            Ok(())
        });
    }
}
