//! What the server calls, apart from commands and the methods of a native type.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::context::{BlockedId, Context};
use super::registration::Instance;
use super::reply::Deferred;
use super::server::NodeId;
use crate::time::Millis;

/// The server runs these one at a time under its own lock, but one may run inside another.
pub trait Module: Sized + 'static {
    fn instance() -> &'static Instance<Self>;
    /// Does what is due, and returns when it should next run.
    fn on_timer(&self, ctx: &mut impl Context, now: Millis) -> Millis;
    fn on_event(&self, event: Event);
    fn on_message(&self, ctx: &mut impl Context, sender: NodeId, message: &[u8]);
    /// `CLIENT UNBLOCK` asks for the reply that a timeout would give.
    fn on_interrupt(&self, ctx: &mut impl Context, client: BlockedId) -> Option<Box<dyn Deferred>>;
    /// Gives the fields of `INFO`. Only numbers go in, so no user's bytes can break the format.
    fn report(&self, field: &mut dyn FnMut(&str, u64));
}

pub enum Event {
    /// This and the next change keys without a word to each.
    Flushed,
    DbsSwapped(i32, i32),
    RoleChanged,
    /// The data set is about to be replaced from an RDB, an AOF or a primary.
    LoadStarted,
    LoadEnded {
        succeeded: bool,
    },
    ReplicaOnline,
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
