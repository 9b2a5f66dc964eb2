//! A load's life: granted, renewed, and then filled, given back or run out. Every step passes here,
//! and only here are its record, the gate, the waiters and the statistics told of it. Silence is no
//! step: a gate notices that by its own clock.

use std::rc::Rc;

use super::observe::families;
use super::state::Engine;
use super::stats::Stat;
use super::{gate, memory, wait};
use crate::cache::{Fill, Floor, Round, State, Token, Version};
use crate::gate::{Gate, Gates, Outcome, Refusal, Request, SlotId};
use crate::host::KeyName;
use crate::load::{Load, key_hash};
use crate::observe::{Count, KeyEvent};
use crate::stamp::Stamp;
use crate::syntax::Release;
use crate::time::{Millis, NEVER, SECOND};

/// Who is about to get a token.
#[derive(Clone, Copy)]
pub struct Loader {
    pub client: u64,
    pub is_waiter: bool,
    pub is_auditor: bool,
}

/// A token for a round that opens now, and the moment that it stands for.
pub fn new_token(engine: &Engine, now: Millis) -> (Token, Stamp) {
    let moment = Stamp::before_micros(engine.host.monotonic_micros());
    let (began, holder) = engine.loads.with(|loads| loads.stamps.seal(moment));
    (Token::new(engine.tags.with(|tags| tags.open_round(now)), holder), began)
}

/// Begins the load if its gate allows. A waiter keeps its line's place in the gate's queue.
pub fn grant(
    engine: &Engine,
    name: KeyName,
    (token, began): (Token, Stamp),
    mut request: Request,
    state: &State,
    Loader { client, is_waiter, is_auditor }: Loader,
) -> Result<(), Refusal> {
    let admitted = gate::with(engine, |gates, now| {
        request.out_of_memory = !has_memory(engine, gates);
        let gate = gates.for_key(name.bytes())?;
        let line = is_waiter.then_some(name);
        // The loads of a pass are not expected to fill.
        request.awaits_load = !token.is_shared() && is_loading(engine, gate, state.round, line);
        Some(gate.admit(request, wait::queue_view(engine, gate.id, line), now))
    });
    let slot = admitted.flatten().unwrap_or(Ok(None))?;
    let record = || {
        let mut load = Load::new(token, name.db, name.bytes(), client, began);
        (load.floor, load.batch) = (state.floor_version(), request.batch);
        load.lock_until.set(began.time() + request.lock_ttl);
        load.is_audit.set(is_auditor);
        begin(engine, load, slot)
    };
    let load = (slot.is_some() || !engine.loads.with(|loads| loads.is_full())).then(record);
    wait::with_line(engine, name, |list, key| list.follow(key, || load.unwrap_or_else(record)));
    if is_waiter && request.batch.is_some() {
        // It may be of the same batch, and so need no slot of its own.
        wait::with_line(engine, name, |list, key| list.wake_next_in_queue(key));
    }
    engine.stats.add(Stat::LocksGranted, 1);
    families::count(engine, name, |counts| counts[Count::Loads] += 1);
    families::note(engine, name, KeyEvent::Load);
    Ok(())
}

fn has_memory(engine: &Engine, gates: &Gates) -> bool {
    memory::allows(engine, &engine.settings.maxmemory_gates, gate::memory(engine, gates))
}

/// Whether a load that holds a slot will serve the caller: that of its key's last lock, which the
/// gate's `timeout` keeps after the lock has run out, or one whose fill its `line` is owed.
fn is_loading(engine: &Engine, gate: &Gate, round: Option<Round>, line: Option<KeyName>) -> bool {
    let holds_slot = |load: &Rc<Load>| load.slot().is_some_and(|slot| gate.holds(slot));
    let line = line.map(KeyName::owned);
    holder_of(engine, round).as_ref().is_some_and(holds_slot)
        || engine.waiters.with(|waiters| waiters.list.owed_to(line.as_ref()).any(holds_slot))
}

fn holder_of(engine: &Engine, round: Option<Round>) -> Option<Rc<Load>> {
    let holder = round?.holder?;
    engine.loads.with(|loads| loads.get(holder.get()))
}

fn begin(engine: &Engine, load: Load, slot: Option<SlotId>) -> Rc<Load> {
    if engine.next_clearing.get().is_none() {
        engine.next_clearing.set(Some(load.began.time() + SECOND));
        engine.host.run_timer_by(engine.host.now() + SECOND);
    }
    engine.loads.with(|loads| {
        loads.set_slot(&load, slot);
        loads.begin(load)
    })
}

/// Even if its key no longer honours the token, the query is still running. Only a `client` that
/// still holds the lock can bring back a load that its gate had given up for dead.
pub fn renewed(
    engine: &Engine,
    name: KeyName,
    token: Token,
    lock_ttl: Millis,
    holder: Option<u64>,
) {
    let (mut load, now) =
        (engine.loads.with(|it| it.get(token.holder.get())), engine.host.monotonic());
    let revived = gate::with(engine, |gates, now| {
        let slot = load.as_ref().and_then(|load| load.slot());
        // A round honours the token of a pass even after it has come back.
        let revives = !slot.is_some_and(|slot| gates.renew(slot, lock_ttl, now))
            && holder.is_some()
            && !token.is_shared()
            && has_memory(engine, gates);
        let gate = gates.for_key(name.bytes()).filter(|_| revives)?;
        Some(gate.revive(load.as_ref().and_then(|load| load.batch), lock_ttl, now))
    });
    match (revived.flatten().zip(holder), &load) {
        (Some((slot, _)), Some(load)) => _ = engine.loads.with(|it| it.set_slot(load, Some(slot))),
        (Some((slot, client)), None) => {
            let began = Stamp::before(now);
            let mut unknown = Load::new(token, name.db, name.bytes(), client, began);
            // Nobody knows when it really began, so it has no key to hand over to.
            unknown.key_hash = 0;
            load = Some(begin(engine, unknown, Some(slot)));
        }
        (None, _) => {}
    }
    load.inspect(|load| load.lock_until.set(now + lock_ttl));
}

/// A fill has been judged. Whether or not its key took it, the database has answered. Even one
/// that is accepted is handed over, as it may be invalidated before the waiters' next visit.
/// Returns whether it may be.
pub fn filled(
    engine: &Engine,
    name: KeyName,
    token: Option<Token>,
    fill: Fill,
    value: Option<&[u8]>,
    version: Option<Version>,
    lag: Millis,
) -> bool {
    let (stat, outcome) = match fill {
        Fill::Accepted { .. } => (Stat::FillsAccepted, Count::Filled),
        Fill::Outdated(_) => (Stat::FillsOutdated, Count::Outdated),
        Fill::Refused => (Stat::FillsRefused, Count::Refused),
    };
    engine.stats.add(stat, 1);
    engine.stats.add(Stat::FillsLate, (fill == Fill::Accepted { late: true }).into());
    let Some(token) = token else { return false };
    let load = end(engine, name, token, Outcome::Succeeded);
    families::count(engine, name, |counts| {
        counts[outcome] += 1;
        counts[Count::NoRow] += u64::from(value.is_none() && outcome == Count::Filled);
        load.iter().for_each(|load| counts.load_time.add(age(engine, load)));
    });
    if outcome == Count::Refused {
        families::note(engine, name, KeyEvent::Refusal);
    }
    wait::with_line(engine, name, |list, key| {
        let is_own =
            |load: &Rc<Load>| load.token == token && load.key_hash == key_hash(key.db, &key.name);
        let load = load.filter(is_own).filter(|load| !Floor::refuses(load.floor, version));
        let view = load.map(|it| it.began.earlier_by(lag));
        view.inspect(|&view| list.hand_over(key, view, value)).is_some()
    })
}

/// A token has come back by `UNLOCK`, whether or not its key still honours it.
pub fn unlocked(engine: &Engine, name: KeyName, token: Token, how: Release, held_lock: bool) {
    let (outcome, count) = match how {
        Release { failed: Some(_), .. } => (Outcome::Failed, Count::Failed),
        Release { pass: Some(_), .. } => (Outcome::Succeeded, Count::Passed),
        _ => (Outcome::Succeeded, Count::Unlocked),
    };
    let load = end(engine, name, token, outcome);
    // Otherwise the token has come back before, or was never one.
    if held_lock || load.is_some() {
        families::count(engine, name, |counts| {
            counts[count] += 1;
            load.iter().for_each(|load| counts.load_time.add(age(engine, load)));
        });
    }
}

/// A token has reached nobody.
pub fn undelivered(engine: &Engine, name: KeyName, token: Token) {
    end(engine, name, token, Outcome::Cancelled);
    families::count(engine, name, |counts| counts[Count::Unlocked] += 1);
}

pub fn age(engine: &Engine, load: &Load) -> Millis {
    (engine.host.monotonic() - load.began.time()).max(0)
}

/// Its line is due in any case, as it may have been waiting for that load.
fn end(engine: &Engine, name: KeyName, token: Token, outcome: Outcome) -> Option<Rc<Load>> {
    wait::wake(engine, name);
    let (load, slot) = engine.loads.with(|loads| loads.end(token.holder.get()))?;
    wait::with_line(engine, name, |list, key| list.forget(key, &load));
    if let Some(slot) = slot {
        gate::with(engine, |gates, now| gates.give_back(slot, outcome, now));
        wait::wake_queues(engine);
    }
    Some(load)
}

/// A key is about to get a lock. If it still has one that has run out, that load gives up its slot.
pub fn take_over(engine: &Engine, round: Option<Round>, now: Millis) {
    if let Some(load) = holder_of(engine, round.filter(|round| round.ran_out(now)))
        && let Some(slot) = load.slot()
    {
        if gate::with(engine, |gates, now| gates.ran_out(slot, now)) != Some(false) {
            engine.loads.with(|loads| loads.set_slot(&load, None));
        }
        // The slot may be owed to another key.
        wait::wake_queues(engine);
    }
}

/// No timer watches a lock, so one that ran out is counted when it is replaced or its key goes.
pub fn lock_removed(engine: &Engine, name: KeyName, round: Option<Round>) {
    if round.is_some_and(|round| round.ran_out(engine.host.now())) {
        let flags = engine.host.flags();
        if !flags.replica() && !flags.replaying() {
            engine.stats.add(Stat::LocksRunOut, 1);
            families::count(engine, name, |counts| counts[Count::RanOut] += 1);
        }
    }
}

/// The timer's job. Returns when it is next needed.
pub fn drop_silent(engine: &Engine, wall_clock: Millis) -> Millis {
    let now = engine.host.monotonic();
    if engine.next_clearing.get().is_some_and(|due| due <= now) {
        let late_fill = engine.settings.late_fill.get();
        engine.next_clearing.set(engine.gates.with(|gates| {
            engine.loads.with(|loads| {
                let is_done = loads.drop_silent(late_fill, now, |slot| gates.of(slot).is_some());
                (!loads.is_empty()).then_some(now + if is_done { SECOND } else { 10 })
            })
        }));
    }
    engine.next_clearing.get().map_or(NEVER, |due| wall_clock + due - now)
}
