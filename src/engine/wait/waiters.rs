//! The server's waiters, and what each came for.

use std::collections::BTreeMap;

use crate::cache::Token;
use crate::host::{Blocked, BlockedId};
use crate::key::DbKey;
use crate::syntax::{ClaimOptions, ReadOptions};
use crate::time::Millis;
use crate::wait::{Lane, WaitList, WaiterId};

#[derive(Clone, Copy)]
pub enum Job {
    Read(ReadOptions),
    Claim(ClaimOptions),
}

impl Job {
    pub(super) fn lag(&self) -> Option<Millis> {
        if let Self::Read(ReadOptions { lag: lag @ 1.., .. }) = *self { Some(lag) } else { None }
    }

    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Read(options) if options.logical => Lane::Logical,
            Self::Read(_) => Lane::Fresh,
            Self::Claim(_) => Lane::Claim,
        }
    }
}

pub struct Waiter {
    pub(super) blocked: Box<dyn Blocked>,
    /// The id of its connection.
    pub(super) client: u64,
    pub(super) job: Job,
    pub(super) bytes: usize,
}

#[derive(Default)]
pub struct Waiters {
    pub list: WaitList<Waiter>,
    pub bytes: usize,
    pub(super) ids: BTreeMap<BlockedId, WaiterId>,
    /// The locks of waiters that died before they got their tokens.
    pub undelivered: Vec<(DbKey, Token)>,
}
