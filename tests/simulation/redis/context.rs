//! What a command or the timer can do with keys and with its caller.

use std::ffi::CStr;

use cacheguard::engine::Engine;
use cacheguard::host::{
    Blocked, BlockedId, Call, Context, Deferred, EventClass, Flags, Host, Key, KeyMut, KeyName,
    Word,
};
use redis_module::raw::REDISMODULE_CTX_FLAGS_REPLICATED;

use super::Data;
use super::host::Process;
use super::key::{OpenKey, Stored};
use super::wire::{Command, Output};
use crate::event::Client;

/// The client that stands for a primary's link, or for the AOF.
pub const REPLAY: Client = Client::MAX;

pub struct Callback<'a> {
    pub engine: &'a Engine,
    pub process: &'a Process,
    pub data: &'a mut Data,
    pub client: Client,
    pub command: &'a Command,
    pub output: &'a Output,
    /// What is opened in place of a key that has expired and may not be deleted.
    pub hidden: Stored,
}

impl Callback<'_> {
    /// Only a primary that takes writes deletes a key that has expired.
    pub fn open(&mut self, name: KeyName) -> OpenKey<'_> {
        let (engine, process, Data { keys, effects }) =
            (self.engine, self.process, &mut *self.data);
        let name = name.owned();
        let mut key = OpenKey { engine, stored: keys.entry(name.clone()).or_default(), name };
        if key.expiry() < process.now() && self.client != REPLAY {
            if process.is_replica() || process.writes_paused() {
                return OpenKey { stored: &mut self.hidden, ..key };
            }
            key.delete();
            effects.push(Command::new(c"DEL", (&key.name).into(), &[]));
        }
        key
    }
}

impl Context for Callback<'_> {
    fn read(&mut self, name: KeyName) -> impl Key {
        self.open(name)
    }
    fn peek(&mut self, name: KeyName) -> impl Key {
        self.open(name)
    }
    fn write(&mut self, name: KeyName) -> impl KeyMut {
        self.open(name)
    }
    fn write_untouched(&mut self, name: KeyName) -> impl KeyMut {
        self.open(name)
    }
    fn modified(&mut self, _: KeyName) {}
    fn notify(&mut self, _: KeyName, _: EventClass, _: &CStr) {}
    fn replicate(&mut self, command: &CStr, name: KeyName, words: &[Word]) {
        assert!(!self.process.writes_paused(), "a write during a pause crashes Redis");
        assert!(!self.process.is_replica(), "a replica makes no writes of its own");
        self.data.effects.push(Command::new(command, name, words));
    }
    fn flags(&self) -> Flags {
        let replicated = if self.client == REPLAY { REDISMODULE_CTX_FLAGS_REPLICATED } else { 0 };
        Flags(self.process.flags().0 | replicated)
    }
    fn call(&mut self, _: &CStr, _: &[Word]) -> Option<Vec<Vec<u8>>> {
        None
    }
    fn refuses_for_memory(&mut self, _: &CStr, _: &[Word]) -> bool {
        self.process.memory.get().is_full()
    }
    fn users_with_only(&mut self, _: &str, _: &str) -> Vec<Vec<u8>> {
        Vec::new()
    }
}

impl<'a> Call for Callback<'a> {
    type Reply = &'a Output;

    fn reply(&self) -> &'a Output {
        self.output
    }
    fn db(&self) -> i32 {
        self.command.db
    }
    fn client_id(&self) -> u64 {
        self.client as u64
    }
    fn size(&self) -> usize {
        self.command.argv.iter().map(Vec::len).sum()
    }
    fn replicate_verbatim(&mut self) {
        self.data.effects.push(self.command.clone())
    }
    fn redact(&self, _: usize) {}
    fn may_get_pushes(&self) -> bool {
        false
    }
    fn may_block(&self) -> bool {
        self.flags().may_block()
    }
    fn block(&mut self) -> Box<dyn Blocked> {
        Box::new(BlockedClient(self.client, self.process.clone()))
    }
}

struct BlockedClient(Client, Process);

impl Blocked for BlockedClient {
    fn id(&self) -> BlockedId {
        self.0
    }
    fn is_permitted(&self) -> bool {
        true
    }
    fn answer(self: Box<Self>, reply: Box<dyn Deferred>) {
        self.1.answers.borrow_mut().push((self.0, reply))
    }
}
