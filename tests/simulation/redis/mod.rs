//! Redis in memory, with the real engine loaded. It knows nothing of the cache's rules.

mod context;
mod disk;
mod host;
mod key;
mod wire;

use std::collections::BTreeMap;

use cacheguard::commands::bloom::{add, query, rebuild};
use cacheguard::commands::cache::{invalidate, lock, read, write};
use cacheguard::commands::{apply, mark};
use cacheguard::engine::Engine;
use cacheguard::error::{Error, Result};
use cacheguard::host::{
    Argument, Call, Context, Event, EventClass, Host, Key, KeyMut, Kind, Module, Reply,
};
use cacheguard::key::DbKey;
use cacheguard::time::NEVER;
use context::{Callback, REPLAY};
pub use disk::Batch;
use disk::Disk;
pub use host::Process;
use key::{OpenKey, Stored};
pub use wire::{Command, Item, Output};

use crate::event::Client;

pub struct Server {
    pub engine: Engine,
    pub process: Process,
    pub data: Data,
    pub disk: Disk,
}

#[derive(Default)]
pub struct Data {
    pub keys: BTreeMap<DbKey, Stored>,
    /// What has yet to be sent to the replica.
    pub effects: Vec<Command>,
}

impl Server {
    pub fn new(process: Process) -> Self {
        Self {
            engine: Engine::new(Box::new(process.clone())),
            process,
            data: Data::default(),
            disk: Disk::default(),
        }
    }

    fn callback(
        &mut self,
        client: Client,
        command: &Command,
        body: impl FnOnce(&mut Callback) -> Result,
    ) -> Vec<Item> {
        let (Self { engine, process, data, .. }, output) = (self, &Output::default());
        let mut call = Callback { engine, process, data, client, command, output, hidden: None };
        body(&mut call).unwrap_or_else(|error| output.error(&error));
        output.0.take()
    }

    /// The reply is empty if the client is blocked.
    pub fn run(&mut self, client: Client, command: &Command) -> Vec<Item> {
        if self.process.watches_commands.get() && Engine::wants_command(&command.argv[0]) {
            let mut filtered = command.clone();
            self.engine.on_command(&command.argv[0], &mut filtered);
            return self.callback(client, &filtered, dispatch);
        }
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
        self.callback(0, &Command::default(), |ctx| {
            ctx.remove((&name).into(), c"evicted");
            Ok(())
        });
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
        b"CACHE.VALUE" => read::value(engine, call, argv),
        b"CACHE.CONFIRM" => mark::confirm(engine, call, argv),
        b"CACHE.BFRESERVE" => add::reserve(engine, call, argv),
        b"CACHE.BFADD" => add::add(engine, call, argv),
        b"CACHE.BFMADD" => add::madd(engine, call, argv),
        b"CACHE.BFGUARD" => rebuild::guard(engine, call, argv),
        b"CACHE.BFCHECK" => query::check(engine, call, argv),
        b"CACHE.APPLY" => apply::apply(engine, call, argv),
        _ => run_built_in(call, argv),
    }
}

fn run_built_in(call: &mut Callback, argv: &[Vec<u8>]) -> Result {
    let (out, name) = (call.reply(), call.key(&argv[argv.len().min(2) - 1]));
    match &argv[0][..] {
        b"GET" => {
            let key = call.open(name);
            assert!(key.kind() != Kind::Other, "GET gives WRONGTYPE");
            out.bytes_or_nil(key.string());
            return Ok(());
        }
        b"DEL" => call.remove(name, c"del"),
        b"SET" => {
            let expiry = argv.get(4).map_or(NEVER, |time| time.text().integer().unwrap());
            call.open(name).set_string(argv[2].text(), expiry);
            call.notify(name, EventClass::String, c"set");
            call.replicate_verbatim();
        }
        b"FLUSHDB" => {
            call.data.keys.retain(|key, _| key.db != name.db);
            call.engine.on_event(Event::Flushed(Some(name.db)));
            call.replicate_verbatim();
        }
        other => panic!("{} is not simulated", other.escape_ascii()),
    }
    out.simple(c"OK");
    Ok(())
}
