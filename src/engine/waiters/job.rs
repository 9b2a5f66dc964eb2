//! What a waiter came for, and the checks that the server makes for a command but not for a timer.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use crate::engine::stats;
use crate::engine::timer::WriteAccess;
use crate::error::{Error, Result};
use crate::gate::GateId;
use crate::host::{self, Ctx, OwnedStr, Permission, Str, Undo, Value};
use crate::time::Millis;
use crate::wait::{HandOver, Lane};

pub trait Job {
    fn lane(&self) -> Lane;
    /// Must be done if `visit.timed_out`.
    fn attempt(&self, ctx: &mut Ctx, name: &Str, visit: &Visit) -> Result<Attempt>;
}

pub enum Attempt {
    /// `undo` runs if the reply cannot be delivered.
    Done {
        reply: Value,
        undo: Option<Undo>,
    },
    WaitUntil(Millis),
}

/// The circumstances of one visit to a line.
pub struct Visit {
    pub now: Millis,
    /// The id of the waiter's connection.
    pub client: u64,
    pub timed_out: bool,
    /// A fill that the waiter may have, whatever its key holds.
    pub handed: Option<HandOver>,
    /// Set by a job that a gate has told to queue.
    pub queue_at: Cell<Option<GateId>>,
    access: WriteAccess,
    slot_moved: bool,
    value: OnceCell<Rc<[u8]>>,
}

impl Visit {
    pub(super) fn new(access: WriteAccess, slot_moved: bool, now: Millis) -> Self {
        let (queue_at, value) = Default::default();
        Self { now, client: 0, timed_out: false, handed: None, queue_at, access, slot_moved, value }
    }

    /// A waiter that has timed out never writes, as it need not be the oldest.
    pub fn may_write(&self) -> Result<bool> {
        if self.slot_moved {
            return Err(Error::new("TRYAGAIN this node no longer serves the key's slot"));
        }
        Ok(self.access == WriteAccess::Allowed && !self.timed_out)
    }

    /// The key's value, copied once for the whole line. No waiter's job changes it.
    pub fn share(&self, value: &[u8]) -> Value {
        Value::Bytes(self.value.get_or_init(|| value.into()).clone())
    }
}

pub(super) struct WaitingCall<J: ?Sized = dyn Job> {
    pub name: OwnedStr,
    pub client: u64,
    /// Checked at each attempt, as the rules may change during the wait.
    pub permission: Option<Permission>,
    pub job: J,
}

impl WaitingCall {
    /// A job that panics ends in an error, so that it cannot hold up its line.
    pub fn attempt(&self, ctx: &mut Ctx, visit: &Visit) -> Attempt {
        host::catch(|| self.try_attempt(ctx, visit))
            .unwrap_or_else(|| Err(Error::internal()))
            .unwrap_or_else(|error| Attempt::Done { reply: Value::Error(error), undo: None })
    }

    fn try_attempt(&self, ctx: &mut Ctx, visit: &Visit) -> Result<Attempt> {
        if visit.access == WriteAccess::Replica {
            // Redis releases blocked clients by itself on a demotion, but Valkey's FAILOVER does not.
            return Err(Error::new("UNBLOCKED the server became a replica during the wait"));
        }
        if self.permission.as_ref().is_some_and(|permission| !permission.still_holds()) {
            return Err(Error::new(
                "NOPERM the user lost its permission for this command during the wait",
            ));
        }
        let attempt = self.job.attempt(ctx, &self.name, visit)?;
        if let Attempt::WaitUntil(_) = attempt {
            assert!(!visit.timed_out, "a waiter that has timed out is done");
            // No fill can come to a node that has stopped serving the slot, so nobody waits there.
            visit.may_write()?;
        }
        Ok(attempt)
    }

    /// The reply at the timeout.
    pub fn time_out(
        &self,
        ctx: &mut Ctx,
        access: WriteAccess,
        handed: Option<HandOver>,
        now: Millis,
    ) -> Value {
        stats::WAIT_TIMEOUTS.add(1);
        match self
            .attempt(ctx, &Visit { timed_out: true, handed, ..Visit::new(access, false, now) })
        {
            Attempt::Done { reply, .. } => reply,
            Attempt::WaitUntil(_) => unreachable!("checked in the attempt"),
        }
    }
}
