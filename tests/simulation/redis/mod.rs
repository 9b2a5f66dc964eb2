//! Redis in memory, with the real engine loaded. It knows nothing of the cache's rules.

mod context;
mod host;
mod key;
mod wire;

use std::collections::BTreeMap;

use cacheguard::cache::Entry;
use cacheguard::commands::apply;
use cacheguard::commands::cache::{invalidate, lock, read, write};
use cacheguard::engine::Engine;
use cacheguard::error::{Error, Result};
use cacheguard::host::{
    Argument, Call, Event, Host, Key, KeyMut, KeyName, Kind, Module, Native, Reply,
};
use cacheguard::key::DbKey;
use cacheguard::time::{Millis, NEVER};
use context::Callback;
pub use context::REPLAY;
pub use host::Process;
pub use key::OpenKey;
use key::Stored;
use wire::Payload;
pub use wire::{Command, Item, Output};

use crate::event::Client;

pub struct Server {
    pub engine: Engine,
    pub process: Process,
    pub data: Data,
}

#[derive(Default)]
pub struct Data {
    pub keys: BTreeMap<DbKey, Stored>,
    /// What has yet to be sent to the replica.
    pub effects: Vec<Command>,
}

/// An RDB.
#[derive(Clone, Default)]
pub struct Snapshot {
    keys: Vec<(DbKey, Kind, Payload, Millis)>,
    aux: Payload,
}

impl Server {
    pub fn new(process: Process) -> Self {
        Self { engine: Engine::new(Box::new(process.clone())), process, data: Data::default() }
    }

    fn callback(
        &mut self,
        client: Client,
        command: &Command,
        body: impl FnOnce(&mut Callback) -> Result,
    ) -> Vec<Item> {
        let (Self { engine, process, data }, output) = (self, &Output::default());
        let mut call = Callback { engine, process, data, client, command, output, hidden: None };
        body(&mut call).unwrap_or_else(|error| output.error(&error));
        output.0.take()
    }

    /// The reply is empty if the client is blocked.
    pub fn run(&mut self, client: Client, command: &Command) -> Vec<Item> {
        self.callback(client, command, dispatch)
    }

    pub fn run_timer(&mut self) {
        self.process.timer_at.set(NEVER);
        self.callback(0, &Command::default(), |ctx| {
            ctx.process.run_timer_by(ctx.engine.on_timer(ctx, ctx.process.now()));
            Ok(())
        });
    }

    /// A key as it is stored, even if it has expired.
    pub fn key(&mut self, name: DbKey) -> OpenKey<'_> {
        OpenKey {
            engine: &self.engine,
            stored: self.data.keys.entry(name.clone()).or_default(),
            name,
        }
    }

    pub fn evict(&mut self, name: DbKey) {
        self.data.effects.push(Command::new(c"DEL", (&name).into(), &[]));
        self.key(name).delete();
    }

    pub fn save(&mut self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (name, stored) in self.data.keys.iter_mut().filter(|(_, stored)| stored.is_some()) {
            let key = OpenKey { engine: &self.engine, name: name.clone(), stored };
            let mut payload = Payload(key.string().map(<[u8]>::to_vec).into_iter().collect());
            key.native().inspect(|entry| Entry::save(&self.engine, entry, &mut payload));
            snapshot.keys.push((name.clone(), key.kind(), payload, key.expiry()));
        }
        if self.process.saves_aux() {
            Entry::save_aux(&self.engine, &mut snapshot.aux);
        }
        snapshot
    }

    /// A primary drops the keys that have expired, once it has read them.
    pub fn load(&mut self, Snapshot { keys, mut aux }: Snapshot) {
        self.data.keys.clear();
        self.engine.on_event(Event::Flushed);
        self.process.is_loading.set(true);
        self.engine.on_event(Event::LoadStarted);
        for (name, kind, mut payload, expiry) in keys {
            let (is_replica, now) = (self.process.is_replica(), self.process.now());
            let mut key = self.key(name.clone());
            if kind == Kind::String {
                key.set_string(payload.0[0].text(), expiry);
            } else {
                let name = Some(KeyName::from(&name));
                key.set_native(
                    Entry::load(key.engine, &mut payload, name, Entry::VERSION).unwrap(),
                );
                key.set_expiry(expiry);
            }
            key.stored.take_if(|_| expiry < now && !is_replica);
        }
        if !aux.0.is_empty() {
            Entry::load_aux(&self.engine, &mut aux, Entry::VERSION).unwrap();
        }
        self.process.is_loading.set(false);
        self.engine.on_event(Event::LoadEnded { succeeded: true });
    }
}

fn dispatch(call: &mut Callback) -> Result {
    let (engine, argv, is_full) =
        (call.engine, &call.command.argv[..], call.process.memory.get().is_full());
    match &argv[0][..] {
        b"CACHE.SETJITTER" | b"CACHE.LOGICALSET" | b"CACHE.SETNULL" if is_full => {
            Err(Error::out_of_memory())
        }
        b"CACHE.FRESH" => read::fresh(engine, call, argv),
        b"CACHE.GETLOCK" => read::getlock(engine, call, argv),
        b"CACHE.LOGICALGET" => read::logicalget(engine, call, argv),
        b"CACHE.SETJITTER" => write::setjitter(engine, call, argv),
        b"CACHE.LOGICALSET" => write::logicalset(engine, call, argv),
        b"CACHE.SETNULL" => write::setnull(engine, call, argv),
        b"CACHE.RENEW" => lock::renew(engine, call, argv),
        b"CACHE.UNLOCK" => lock::unlock(engine, call, argv),
        b"CACHE.INVALIDATE" => invalidate::invalidate(engine, call, argv),
        b"CACHE.INVALIDATETAG" => invalidate::invalidatetag(engine, call, argv),
        b"CACHE.APPLY" => apply::apply(engine, call, argv),
        _ => run_built_in(call, argv),
    }
}

fn run_built_in(call: &mut Callback, argv: &[Vec<u8>]) -> Result {
    match &argv[0][..] {
        b"DEL" => call.open(call.key(&argv[1])).delete(),
        b"SET" => {
            let expiry = argv.get(4).map_or(NEVER, |time| time.text().integer().unwrap());
            call.open(call.key(&argv[1])).set_string(argv[2].text(), expiry);
        }
        b"FLUSHDB" => {
            call.data.keys.retain(|key, _| key.db != call.command.db);
            call.engine.on_event(Event::Flushed);
        }
        name => panic!("{} is not simulated", name.escape_ascii()),
    }
    call.replicate_verbatim();
    call.reply().simple(c"OK");
    Ok(())
}
