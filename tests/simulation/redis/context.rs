//! What a command or the timer can do with keys and with its caller.

use std::ffi::CStr;

use cacheguard::engine::Engine;
use cacheguard::host::{
    Blocked, BlockedId, Call, Context, Deferred, EventClass, Flags, Host, Key, KeyMut, KeyName,
    Module, Word,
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
        let (engine, process, owned) = (self.engine, self.process, name.owned());
        let stored = self.data.keys.get(&owned).and_then(Option::as_ref);
        if stored.is_some_and(|(_, expiry)| *expiry < process.now()) && self.client != REPLAY {
            if process.is_replica() || process.writes_paused() {
                return OpenKey { engine, name: owned, stored: &mut self.hidden };
            }
            self.remove(name, c"expired");
        }
        OpenKey { engine, stored: self.data.keys.entry(owned.clone()).or_default(), name: owned }
    }

    /// For `DEL`, expiry and eviction.
    pub fn remove(&mut self, name: KeyName, event: &CStr) {
        if let Some(stored @ Some(_)) = self.data.keys.get_mut(&name.owned()) {
            OpenKey { engine: self.engine, name: name.owned(), stored }.delete();
            self.data.effects.push(Command::new(c"DEL", name, &[]));
            self.notify(name, EventClass::Generic, event);
        }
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
    fn notify(&mut self, name: KeyName, _: EventClass, event: &CStr) {
        if self.process.watches_keys.get() {
            self.engine.on_key_event(self, event.to_bytes(), name);
        }
    }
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
