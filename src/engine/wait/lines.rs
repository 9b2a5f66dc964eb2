//! Joining a key's line, leaving it, and marking it as due.

use super::waiters::{Job, Waiter, Waiters};
use crate::engine::observe::families;
use crate::engine::{Engine, Stat, memory};
use crate::gate::{GateId, QueueView};
use crate::host::{Blocked, BlockedId, Call, Flags, KeyName};
use crate::key::DbKey;
use crate::observe::{Count, KeyEvent};
use crate::time::Millis;
use crate::wait::{Lane, Place, WaitList, WaiterId, next_visit};

/// What a waiter takes apart from its arguments, as measured. Nearly all of it is two spare clients
/// with their reply buffers, which the server makes for each client that a module blocks.
const WAITER_BYTES: usize = 44 << 10;

/// Parks the caller on a key for at most `timeout`, to be tried again within `retry_in`. Returns
/// false if it cannot wait, and so needs its answer now.
#[inline(never)]
pub fn park(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    job: Job,
    timeout: Millis,
    retry_in: Millis,
) -> bool {
    if timeout == 0 || !call.may_block() {
        return false;
    }
    // The name is kept twice more than the other arguments.
    let bytes = call.size() + 2 * name.bytes().len();
    if !has_room_for(engine, 1, bytes, call.flags()) {
        engine.stats.add(Stat::WaitsRefused, 1);
        return false;
    }
    engine.stats.add(Stat::Waits, 1);
    let (key, lane, now) = (name.owned(), job.lane(), engine.host.precise_now());
    let id = engine.moment();
    // `LAG` is rounded up, and a waiter's view must not pass for older than it is.
    let view = job.lag().map(|lag| id.earlier_by(lag - 1));
    let waiter = Waiter {
        client: call.client_id(),
        blocked: call.block(),
        job,
        bytes: WAITER_BYTES + bytes,
    };
    if lane != Lane::Claim {
        families::count(engine, name, |counts| counts[Count::Waits] += 1);
        families::note(engine, name, KeyEvent::Wait);
    }
    engine.host.run_timer_by(engine.waiters.with(|Waiters { list, ids, bytes, .. }| {
        *bytes += waiter.bytes;
        ids.insert(waiter.blocked.id(), id);
        // The clock is rounded down, and a wait must not end early.
        list.park(Place { id, lane, view }, key.clone(), now + timeout + 1, waiter);
        list.wake_by(&key, next_visit(now.saturating_add(retry_in), now));
        list.next_due()
    }));
    true
}

pub(super) fn remove(engine: &Engine, id: WaiterId) -> Option<Box<dyn Blocked>> {
    engine.waiters.with(|waiters| {
        let (key, waiter) = (waiters.list.get(id)?.0.clone(), waiters.list.remove(id)?);
        waiters.ids.remove(&waiter.blocked.id());
        waiters.bytes -= waiter.bytes;
        // A worker's wait is not timed.
        if let Job::Read(_) = waiter.job {
            let took = engine.host.monotonic() - id.time();
            families::count(engine, (&key).into(), |counts| counts.wait_time.add(took));
        }
        Some(waiter.blocked)
    })
}

pub(super) fn id_of(engine: &Engine, client: BlockedId) -> Option<WaiterId> {
    engine.waiters.with(|waiters| waiters.ids.get(&client).copied())
}

pub fn left(engine: &Engine, client: BlockedId) {
    id_of(engine, client).and_then(|id| remove(engine, id));
}

fn is_within_limit(engine: &Engine, more: usize) -> bool {
    let bytes = engine.waiters.with(|waiters| waiters.bytes) + more;
    memory::allows(engine, &engine.settings.maxmemory_waiters, bytes)
}

/// Whether this many more clients may be blocked. While there is memory to spare, they displace nothing.
pub fn has_room_for(engine: &Engine, clients: usize, argument_bytes: usize, flags: Flags) -> bool {
    !flags.nearly_full() || is_within_limit(engine, clients * WAITER_BYTES + argument_bytes)
}

/// Waiters that were parked while there was room have to make way once the cache needs it.
pub(super) fn are_displacing_keys(engine: &Engine) -> bool {
    const FULL: f64 = 0.95;
    !is_within_limit(engine, 0)
        && engine.host.flags().evicts()
        && engine.host.used_memory_ratio() >= FULL
}

/// Runs `body` on a key's line, unless nobody waits for anything, which costs next to nothing.
#[inline]
pub fn with_line<T: Default>(
    engine: &Engine,
    name: KeyName,
    body: impl FnOnce(&mut WaitList<Waiter>, &DbKey) -> T,
) -> T {
    engine.waiters.with(
        |Waiters { list, .. }| {
            if list.is_empty() { T::default() } else { body(list, &name.owned()) }
        },
    )
}

/// Notes that a key has changed. This is safe while the keyspace is in mid-change.
#[inline]
pub fn wake(engine: &Engine, name: KeyName) {
    if with_line(engine, name, |list, key| list.wake_by(key, 0)) {
        engine.host.run_timer_by(0);
    }
}

pub fn wake_all(engine: &Engine) {
    engine.host.run_timer_by(engine.waiters.with(|Waiters { list, .. }| {
        list.wake_all(0);
        list.next_due()
    }));
}

/// Notes that a gate may have room.
pub fn wake_queues(engine: &Engine) {
    if engine.waiters.with(|waiters| waiters.list.queue_heads().next().is_some()) {
        engine.host.run_timer_by(0);
    }
}

/// A gate's queue, as the oldest waiter of a key finds it, or as a newcomer does.
pub fn queue_view(engine: &Engine, gate: GateId, line: Option<KeyName>) -> QueueView {
    let line = line.map(KeyName::owned);
    engine.waiters.with(|waiters| waiters.list.queue_view(gate, line.as_ref()))
}

pub fn count(engine: &Engine, name: KeyName) -> usize {
    with_line(engine, name, |list, key| list.len_of(key))
}
