//! One visit to a line, and what comes of each waiter's attempt.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::engine::timer::WriteAccess;
use crate::error::{Error, Result};
use crate::gate::GateId;
use crate::host::Deferred;
use crate::time::Millis;
use crate::wait::HandOver;

pub enum Attempt {
    Done(Box<dyn Deferred>),
    Wait {
        until: Millis,
        /// The gate at which to queue, if it is no lock that is in the way.
        queue_at: Option<GateId>,
    },
}

pub struct Visit {
    pub now: Millis,
    /// The id of the waiter's connection.
    pub client: u64,
    /// The attempt must then be done.
    pub timed_out: bool,
    /// A fill that the waiter may have, whatever its key holds.
    pub handed: Option<HandOver>,
    pub(super) access: WriteAccess,
    slot_moved: bool,
    value: OnceCell<Rc<[u8]>>,
}

impl Visit {
    pub(super) fn new(access: WriteAccess, slot_moved: bool, now: Millis) -> Self {
        let value = OnceCell::new();
        Self { now, client: 0, timed_out: false, handed: None, access, slot_moved, value }
    }

    /// A waiter that has timed out never writes, as it need not be the oldest.
    pub fn may_write(&self) -> Result<bool> {
        if self.slot_moved {
            return Err(Error::new("TRYAGAIN this node no longer serves the key's slot"));
        }
        Ok(self.access == WriteAccess::Allowed && !self.timed_out)
    }

    /// The key's value, copied once for the whole line. No waiter's job changes it.
    pub fn share(&self, value: &[u8]) -> Rc<[u8]> {
        self.value.get_or_init(|| value.into()).clone()
    }
}
