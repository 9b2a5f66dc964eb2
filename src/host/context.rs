//! What a callback can do with keys and with its caller.
//!
//! Whatever can run another module's code takes `&mut self`, and so needs every key closed. That
//! code may run our commands, so no part of the engine may be borrowed meanwhile either.

use std::ffi::CStr;

use super::flags::Flags;
use super::key::{Key, KeyMut};
use super::reply::{Deferred, Reply};
use super::text::{Argument, KeyName};
use super::word::Word;

/// The class of a keyspace event.
#[derive(Clone, Copy)]
pub enum EventClass {
    Generic,
    String,
    Module,
}

/// A key's database must be one that the server has.
pub trait Context {
    /// Looks a key up as a read does: it counts a keyspace hit or miss, and marks the key as used.
    fn read(&mut self, name: KeyName) -> impl Key;
    /// As [`Self::read`], but leaves the key as likely to be evicted as it was.
    fn peek(&mut self, name: KeyName) -> impl Key;
    /// Opens a key for changing, which by itself aborts no `WATCH`. Whoever does change it must
    /// replicate that and call [`Self::changed`].
    fn write(&mut self, name: KeyName) -> impl KeyMut;
    /// As [`Self::write`], but leaves the key as likely to be evicted as it was.
    fn write_untouched(&mut self, name: KeyName) -> impl KeyMut;

    /// Tells `WATCH` and client-side caches of a change.
    fn modified(&mut self, name: KeyName);
    fn notify(&mut self, name: KeyName, class: EventClass, event: &CStr);
    fn changed(&mut self, name: KeyName, class: EventClass, event: &CStr) {
        self.modified(name);
        self.notify(name, class, event);
    }
    /// Sends `command name words...` to the replicas and the AOF in place of the running command.
    fn replicate(&mut self, command: &CStr, name: KeyName, words: &[Word]);

    fn flags(&self) -> Flags;
    /// Runs a command, and replicates nothing. Returns the text of the reply, or of each of its
    /// elements. `None` if there is no such command, or this node does not serve its key.
    fn call(&mut self, command: &CStr, words: &[Word]) -> Option<Vec<Vec<u8>>>;
    /// Whether this node serves a key, as told by running `command key` in the key's database.
    fn serves(&mut self, command: &CStr, name: KeyName) -> bool {
        self.call(command, &[Word::Str(name.text)]).is_some()
    }
    /// Whether the server would refuse this write command for lack of memory. It never runs.
    fn refuses_for_memory(&mut self, command: &CStr, words: &[Word]) -> bool;

    /// One of the server's own settings. `None` if `CONFIG` has been renamed.
    fn setting(&mut self, name: &str) -> Option<String> {
        let reply = self.call(c"CONFIG", &[Word::Bytes(b"GET"), Word::Bytes(name.as_bytes())])?;
        String::from_utf8(reply.into_iter().nth(1)?).ok()
    }
}

/// A context that has a caller, unlike a timer's.
pub trait Call: Context {
    type Reply: Reply + Copy;

    fn reply(&self) -> Self::Reply;
    /// The caller's database.
    fn db(&self) -> i32;
    #[inline(always)]
    fn key<'a>(&self, argument: &'a impl Argument) -> KeyName<'a> {
        KeyName { db: self.db(), text: argument.text() }
    }
    fn client_id(&self) -> u64;
    /// The size of the command's arguments.
    fn size(&self) -> usize;
    /// Replicates the command as it was received.
    fn replicate_verbatim(&mut self);
    /// Hides an argument from `MONITOR` and `SLOWLOG`.
    fn redact(&self, position: usize);
    /// Whether opening or changing a key can push a message into the middle of the reply.
    fn may_get_pushes(&self) -> bool;
    /// False in `MULTI`, in scripts, on replicas and for another module's call.
    fn may_block(&self) -> bool;
    /// Blocks the caller in place of a reply. Panics unless it may block.
    fn block(&mut self) -> Box<dyn Blocked>;
}

pub type BlockedId = usize;

/// A blocked client. Dropping it releases a client that has stopped waiting by itself.
pub trait Blocked {
    fn id(&self) -> BlockedId;
    /// Whether its user's rules still allow the command that it sent.
    fn is_permitted(&self) -> bool;
    /// The reply goes out before the server next sleeps, unless the client is gone by then.
    fn answer(self: Box<Self>, reply: Box<dyn Deferred>);
}
