//! The server's waiters, in a line for each key.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::job::{Job, WaitingCall};
use crate::cache::{DbKey, Round, Token, Version};
use crate::engine::observe::families;
use crate::engine::timer::WriteAccess;
use crate::engine::{settings, stats};
use crate::gate::{Gate, GateId, QueueView};
use crate::host::{
    self, Blocked, BlockedClients, BlockedId, Call, Ctx, Flags, Global, OwnedStr, Str, Value,
};
use crate::time::Millis;
use crate::wait::{Lane, WaitList, WaiterId, next_visit};

/// What a waiter takes apart from its arguments, as measured. Nearly all of it is two spare clients
/// with their reply buffers, which the server makes for each client that a module blocks.
const WAITER_BYTES: usize = 44 << 10;

pub(super) struct Waiter {
    pub client: Blocked,
    pub request: Rc<WaitingCall>,
    bytes: usize,
    /// When a reader was parked, on the monotonic clock. A worker's wait is not timed.
    since: Option<Millis>,
}

pub(super) struct Waiters {
    pub list: WaitList<Waiter>,
    ids: BTreeMap<BlockedId, WaiterId>,
    bytes: usize,
}

pub(super) static WAITERS: Global<Waiters> =
    Global::new(Waiters { list: WaitList::new(), ids: BTreeMap::new(), bytes: 0 });

impl Waiters {
    pub fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.list.remove(id)?;
        self.ids.remove(&waiter.client.id());
        self.bytes -= waiter.bytes;
        if let Some(since) = waiter.since {
            families::wait_ended(waiter.request.name.bytes(), host::monotonic() - since);
        }
        Some(waiter)
    }
}

impl BlockedClients for Waiters {
    fn left(client: BlockedId) {
        WAITERS.with(|waiters| waiters.remove(*waiters.ids.get(&client)?));
    }

    fn interrupted(ctx: &mut Ctx, client: BlockedId) -> Option<Value> {
        let (handed, waiter) = WAITERS.with(|waiters| {
            let id = *waiters.ids.get(&client)?;
            Some((waiters.list.handed_to(id), waiters.remove(id)?))
        })?;
        Some(waiter.request.time_out(ctx, WriteAccess::Paused, handed, host::now()))
    }
}

/// Parks the caller on a key for at most `timeout`, to be tried again within `retry_in`. Returns
/// false if it cannot wait, and so needs its answer now.
#[inline(never)]
pub fn park(
    call: &mut Call,
    name: &Str,
    job: impl Job + 'static,
    timeout: Millis,
    retry_in: Millis,
) -> bool {
    if timeout == 0 {
        return false;
    }
    let flags = call.flags();
    if !call.may_block() {
        return false;
    }
    // The name is kept twice more than the other arguments.
    let bytes = call.bytes() + 2 * name.bytes().len();
    if !has_room_for(1, bytes, flags) {
        stats::WAITS_REFUSED.add(1);
        return false;
    }
    stats::WAITS.add(1);
    let (key, lane, now) = (DbKey::new(call.db(), name.bytes()), job.lane(), host::precise_now());
    let request = WaitingCall {
        name: OwnedStr::new(name.bytes()),
        client: call.client_id(),
        permission: call.permission(),
        job,
    };
    let waiter = Waiter {
        request: Rc::new(request),
        client: call.block::<Waiters>(),
        bytes: WAITER_BYTES + bytes,
        since: (lane != Lane::Claim).then(host::monotonic),
    };
    if lane != Lane::Claim {
        families::wait_began(key.db, name.bytes());
    }
    host::run_timer_by(WAITERS.with(|Waiters { list, ids, bytes }| {
        *bytes += waiter.bytes;
        // The clock is rounded down, and a wait must not end early.
        ids.insert(waiter.client.id(), list.park(key.clone(), lane, now + timeout + 1, waiter));
        list.wake_by(&key, next_visit(now.saturating_add(retry_in), now));
        list.next_due()
    }));
    true
}

/// Whether this many more clients may be blocked. While there is memory to spare, they displace nothing.
pub fn has_room_for(clients: usize, argument_bytes: usize, flags: Flags) -> bool {
    !flags.nearly_full()
        || settings::MAXMEMORY_WAITERS.allows(memory() + clients * WAITER_BYTES + argument_bytes)
}

/// Waiters that were parked while there was room have to make way once the cache needs it.
pub(super) fn are_displacing_keys() -> bool {
    const FULL: f64 = 0.95;
    !settings::MAXMEMORY_WAITERS.allows(memory())
        && Flags::of_server().evicts()
        && host::used_memory_ratio() >= FULL
}

/// Runs `body` on a key's line, unless nobody waits for anything, which costs next to nothing.
fn with_line<T: Default>(
    db: i32,
    name: &Str,
    body: impl FnOnce(&mut WaitList<Waiter>, &DbKey) -> T,
) -> T {
    WAITERS.with(|Waiters { list, .. }| {
        if list.is_empty() { T::default() } else { body(list, &DbKey::new(db, name.bytes())) }
    })
}

/// Notes that a key has changed. This is safe while the keyspace is in mid-change.
pub fn wake(db: i32, name: &Str) {
    if with_line(db, name, |list, key| list.wake_by(key, 0)) {
        host::run_timer_by(0);
    }
}

pub fn wake_all() {
    host::run_timer_by(WAITERS.with(|Waiters { list, .. }| {
        list.wake_all(0);
        list.next_due()
    }));
}

pub fn is_lock_owed(db: i32, name: &Str) -> bool {
    with_line(db, name, |list, key| list.is_lock_owed(key))
}

/// Puts a key's line into a gate's queue.
pub fn queue_at(db: i32, name: &Str, gate: GateId) {
    with_line(db, name, |list, key| list.queue_at(key, Some(gate)));
    host::run_timer_by(0);
}

/// A gate's queue, as the oldest waiter of a key finds it, or as a newcomer does.
pub fn queue_view(gate: GateId, line: Option<(i32, &Str)>) -> QueueView {
    let line = line.map(|(db, name)| DbKey::new(db, name.bytes()));
    WAITERS.with(|waiters| waiters.list.queue_view(gate, line.as_ref()))
}

/// Notes that a gate may have room.
pub fn wake_queues() {
    if WAITERS.with(|waiters| waiters.list.queue_heads().next().is_some()) {
        host::run_timer_by(0);
    }
}

pub fn note_grant(db: i32, name: &Str, token: Token, floor: Option<Version>) {
    with_line(db, name, |list, key| list.note_grant(key, token, floor));
}

pub fn forget_grant(db: i32, name: &Str, token: Token) {
    if with_line(db, name, |list, key| list.forget_grant(key, token)) {
        host::run_timer_by(0);
    }
}

/// [`Gate::is_loading_for`] the oldest waiter of a key, or a newcomer.
pub fn awaits_load(
    gate: &Gate,
    token: Token,
    round: Option<Round>,
    line: Option<(i32, &Str)>,
) -> bool {
    let line = line.map(|(db, name)| DbKey::new(db, name.bytes()));
    WAITERS.with(|waiters| gate.is_loading_for(token, round, waiters.list.owed_to(line.as_ref())))
}

/// For the timer, which goes on to visit that line.
pub fn wake_next_in_queue(db: i32, name: &Str) {
    with_line(db, name, |list, key| list.wake_next_in_queue(key));
}

pub fn hand_over(db: i32, name: &Str, token: Token, value: Option<&Str>, version: Option<Version>) {
    with_line(db, name, |list, key| list.hand_over(key, token, value.map(Str::bytes), version));
    wake(db, name);
}

pub fn count(db: i32, name: &Str) -> usize {
    with_line(db, name, |list, key| list.len_of(key))
}

pub fn total() -> usize {
    WAITERS.with(|waiters| waiters.list.len())
}

pub fn memory() -> usize {
    WAITERS.with(|waiters| waiters.bytes)
}
