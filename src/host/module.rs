//! What the server calls, apart from commands and the methods of a native type.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::context::{BlockedId, Context};
use super::registration::Instance;
use super::reply::Deferred;
use super::server::NodeId;
use super::text::KeyName;
use crate::time::Millis;

/// The server runs these one at a time under its own lock, but one may run inside another.
pub trait Module: Sized + 'static {
    fn instance() -> &'static Instance<Self>;
    /// The settings have been read. At the server's start, this comes before it loads its files.
    fn on_start(&self, ctx: &mut impl Context);
    /// The server is about to exit, and has made its final save, if any.
    fn on_shutdown(&self, ctx: &mut impl Context);
    /// Does what is due, and returns when it should next run.
    fn on_timer(&self, ctx: &mut impl Context, now: Millis) -> Millis;
    fn on_event(&self, event: Event);
    /// A keyspace event, the module's own included.
    fn on_key_event(&self, ctx: &mut impl Context, event: &[u8], key: KeyName);
    /// Must not panic.
    fn wants_command(name: &[u8]) -> bool;
    /// A command has come from a client, a script or the primary. It has not been checked, queued or run.
    fn on_command(&self, name: &[u8], command: &mut impl Incoming);
    fn on_message(&self, ctx: &mut impl Context, sender: NodeId, message: &[u8]);
    /// `CLIENT UNBLOCK` asks for the reply that a timeout would give.
    fn on_interrupt(&self, ctx: &mut impl Context, client: BlockedId) -> Option<Box<dyn Deferred>>;
    /// Gives the fields of `INFO`. Only numbers go in, so no user's bytes can break the format.
    fn report(&self, field: &mut dyn FnMut(&str, u64));
}

pub trait Incoming {
    fn arg(&self, position: usize) -> Option<&[u8]>;
    fn rename(&mut self, name: &'static [u8]);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Snapshot,
    Aof,
    Primary,
}

pub enum Event {
    /// This and the next change keys without a word to each. `None` is every database.
    Flushed(Option<i32>),
    DbsSwapped(i32, i32),
    RoleChanged {
        promoted: bool,
    },
    /// The data set is about to be replaced.
    LoadStarted(Source),
    LoadEnded {
        succeeded: bool,
    },
    /// This process has written a snapshot.
    Saved,
    /// A child has begun a snapshot: for a file, a replica or an AOF.
    Forked,
    ReplicaOnline,
    ReplicaOffline,
    /// Any setting, the server's or the module's.
    ConfigChanged,
    /// A blocked client has disconnected, or the server has answered it with an error.
    ClientLeft(BlockedId),
    /// A blocked client was answered, and was gone before the reply went out.
    Undelivered(Box<dyn Deferred>),
}

/// A panic that unwound into C would end the server, so it is logged and turned into `None`.
#[inline(always)]
pub fn catch<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}
