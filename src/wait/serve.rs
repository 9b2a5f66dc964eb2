//! The order in which lines are visited and waits are ended. What a waiter gets is the server's job.

use super::hand_over::{HandOver, WaiterId};
use super::list::{Lane, WaitList};
use crate::cache::DbKey;
use crate::gate::GateId;
use crate::time::{Millis, NEVER, SECOND};

/// The module is not told when a missing key's slot leaves this node, nor when `RENAME`, `COPY`,
/// `MOVE` or `RESTORE` creates the key, so each line is visited at least this often.
const LONGEST_SLEEP: Millis = SECOND;

pub fn next_visit(wanted: Millis, now: Millis) -> Millis {
    wanted.clamp(now + 1, now + LONGEST_SLEEP)
}

/// Why a waiter has no answer yet.
pub struct StillWaiting {
    pub until: Millis,
    /// The gate at which to queue, if it is no lock that is in the way.
    pub queue_at: Option<GateId>,
}

/// The server during one run of its timer.
pub trait Server {
    type Waiter;
    /// What the waiters of a line share during one visit.
    type Visit;

    /// The list is lent for a moment at a time, because an attempt changes it too.
    fn with_list<T>(&mut self, body: impl FnOnce(&mut WaitList<Self::Waiter>) -> T) -> T;
    /// Whether the server has to get back to its clients.
    fn is_over(&self) -> bool;
    /// [`WaitList::next_in_queue`], by the server's gates.
    fn next_in_queue(&mut self) -> Option<(Millis, DbKey)>;
    fn begin_visit(&mut self, key: &DbKey) -> Self::Visit;
    /// Answers a waiter and takes it off the list, if it can.
    fn attempt(
        &mut self,
        id: WaiterId,
        handed: Option<HandOver>,
        visit: &mut Self::Visit,
    ) -> Option<StillWaiting>;
    /// Answers a waiter and takes it off the list, without granting it a lock.
    fn time_out(&mut self, id: WaiterId, handed: Option<HandOver>);
}

/// Does what is due, and returns when there is more. While writes are paused, `paused_until` is the
/// time at which to see whether they still are.
pub fn serve(server: &mut impl Server, paused_until: Option<Millis>, now: Millis) -> Millis {
    let paused = paused_until.is_some();
    while !server.is_over() {
        // Timeouts come first, so that no stream of changes can put them off.
        if let Some(id) = server.with_list(|list| list.overdue(now)) {
            time_out(server, id, paused, now);
        } else if let Some(key) = server.with_list(|list| list.take_due_line(now)) {
            visit(server, &key, paused, now);
        } else {
            match server.next_in_queue() {
                Some((turn, key)) if turn <= now && !paused => visit(server, &key, paused, now),
                later => {
                    let turn = later.map_or(NEVER, |(turn, _)| turn);
                    let next_due = server.with_list(|list| list.next_due());
                    return next_due.min(turn.max(paused_until.unwrap_or(now)));
                }
            }
        }
    }
    now
}

/// Always tries the line's first waiter, so that every run makes progress.
fn visit(server: &mut impl Server, key: &DbKey, paused: bool, now: Millis) {
    let (mut visit, mut lanes, mut gate) = (server.begin_visit(key), Lane::ALL.to_vec(), None);
    while let Some((id, lane)) = server.with_list(|list| list.oldest(key, &lanes)) {
        let handed = server.with_list(|list| list.handed_to(id));
        if let Some(StillWaiting { until, queue_at }) = server.attempt(id, handed, &mut visit) {
            gate = queue_at;
            lanes.retain(|other| *other != lane);
            server.with_list(|list| list.wake_by(key, next_visit(until, now)));
        } else if server.is_over() {
            server.with_list(|list| list.wake_by(key, now));
            return;
        }
    }
    // During a pause no gate is asked, and the line keeps its place.
    if !paused {
        server.with_list(|list| list.queue_at(key, gate));
    }
}

/// The line is visited first, so that a waiter is not timed out beside a free lock.
fn time_out(server: &mut impl Server, id: WaiterId, paused: bool, now: Millis) {
    let Some(key) = server.with_list(|list| list.get(id).map(|(key, _)| key.clone())) else {
        return;
    };
    visit(server, &key, paused, now);
    if server.with_list(|list| list.get(id).is_some()) {
        let handed = server.with_list(|list| list.handed_to(id));
        server.time_out(id, handed);
    }
}
