//! Hand-over: a fill goes to the waiters that were parked before its token was granted, even if
//! their key does not keep it. Its query began after they asked, so it is as new as one of their own.
//! Without this, a key that is invalidated faster than it loads would starve its line.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::cache::{Floor, Token, Version};
use crate::failpoint;

/// The most loads that one line follows. It keeps the oldest, which should be the first to end.
const MOST_GRANTS: usize = 1024;

/// Increases with each waiter, so it also gives their order.
pub type WaiterId = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HandOver {
    Value(Rc<[u8]>),
    NoRow,
}

struct Grant {
    token: Token,
    /// The newest waiter at that moment.
    last: WaiterId,
    /// The key's floor at that moment. Those waiters may know of that version.
    floor: Option<Version>,
}

#[derive(Default)]
pub(super) struct HandOvers {
    grants: VecDeque<Grant>,
    /// The fill that serves the most waiters, and the newest of those.
    fill: Option<(WaiterId, HandOver)>,
}

impl HandOvers {
    pub fn note_grant(
        &mut self,
        token: Token,
        floor: Option<Version>,
        waiters: RangeInclusive<WaiterId>,
    ) {
        let useless = self.grants.partition_point(|grant| grant.last < *waiters.start());
        self.grants.drain(..useless);
        if self.grants.len() < MOST_GRANTS {
            self.grants.push_back(Grant { token, last: *waiters.end(), floor });
        }
    }

    /// The tokens whose fill would serve this waiter, newest first.
    pub fn grants_for(&self, id: WaiterId) -> impl Iterator<Item = Token> {
        self.grants.iter().rev().take_while(move |grant| grant.last >= id).map(|grant| grant.token)
    }

    pub fn forget_grant(&mut self, token: Token) {
        self.take_grant(token);
    }

    fn take_grant(&mut self, token: Token) -> Option<Grant> {
        self.grants.remove(self.grants.iter().position(|grant| grant.token == token)?)
    }

    /// Returns whether the fill serves any waiter from `oldest` on that had nothing yet.
    pub fn offer(
        &mut self,
        token: Token,
        oldest: WaiterId,
        value: Option<&[u8]>,
        version: Option<Version>,
    ) -> bool {
        let grant = self.take_grant(token).filter(|grant| !Floor::refuses(grant.floor, version));
        let last = grant.map(|grant| grant.last);
        let last = if failpoint::is_on("hand-over-to-all") { Some(WaiterId::MAX) } else { last };
        let serves_more = |&last: &WaiterId| {
            last >= oldest && self.fill.as_ref().is_none_or(|fill| fill.0 <= last)
        };
        let Some(last) = last.filter(serves_more) else { return false };
        self.fill =
            Some((last, value.map_or(HandOver::NoRow, |value| HandOver::Value(value.into()))));
        true
    }

    pub fn has_value(&self) -> bool {
        self.fill.is_some()
    }

    pub fn value_for(&mut self, id: WaiterId, oldest: WaiterId) -> Option<HandOver> {
        self.fill.take_if(|(last, _)| *last < oldest);
        self.fill.as_ref().filter(|(last, _)| id <= *last).map(|(_, value)| value.clone())
    }
}
