//! A load's life: granted, renewed, and then filled, given back or run out. Every step passes here,
//! and only here are the gate, the waiters and the statistics told of it. Silence is no step: a gate
//! notices that by its own clock.

use super::observe::{families, loads as in_flight};
use super::{gates, settings, stats, waiters};
use crate::cache::{Fill, Round, State, Token, Version};
use crate::gate::{Outcome, Refusal, Request};
use crate::host::{self, Flags, Str};
use crate::observe::{self, Count, KeyEvent, shortened};
use crate::syntax::Release;
use crate::time::Millis;

/// A token, and the key that it was given for or has come back to.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub db: i32,
    pub name: &'a Str,
    pub token: Token,
}

/// Who is about to get a token.
#[derive(Clone, Copy)]
pub struct Loader {
    pub client: u64,
    pub is_waiter: bool,
}

/// Begins the load if its gate allows. A waiter keeps its line's place in the gate's queue.
pub fn grant(
    load: Load,
    mut request: Request,
    state: &State,
    Loader { client, is_waiter }: Loader,
    now: Millis,
) -> Result<(), Refusal> {
    let Load { db, name, token } = load;
    let admitted = gates::with(|gates, now| {
        request.out_of_memory = !settings::MAXMEMORY_GATES.allows(gates.memory());
        let gate = gates.for_key(name.bytes())?;
        let line = is_waiter.then_some((db, name));
        request.awaits_load = waiters::awaits_load(gate, token, state.round, line);
        Some(gate.admit(request, waiters::queue_view(gate.id, line), now))
    });
    admitted.flatten().unwrap_or(Ok(()))?;
    waiters::note_grant(db, name, token, state.floor_version());
    if is_waiter && request.batch.is_some() {
        // It may be of the same batch, and so need no slot of its own.
        waiters::wake_next_in_queue(db, name);
    }
    stats::LOCKS_GRANTED.add(1);
    families::count(name.bytes(), |counts| counts[Count::Loads] += 1);
    families::note(db, name.bytes(), KeyEvent::Load);
    in_flight::begin(token, || {
        let (key, lock_until) = (shortened(name.bytes()), now + request.lock_ttl);
        observe::Load { db, key, client, began: now, lock_until }
    });
    Ok(())
}

/// Even if its key no longer honours the token, the query is still running.
pub fn renewed(load: Load, lock_ttl: Millis, holds_lock: bool, now: Millis) {
    in_flight::renew(load.token, now + lock_ttl);
    gates::with(|gates, now| {
        // A round honours the token of a pass even after it has come back.
        let revives = holds_lock
            && !load.token.is_shared()
            && settings::MAXMEMORY_GATES.allows(gates.memory());
        gates.renew(revives.then(|| load.name.bytes()), load.token.holder.get(), lock_ttl, now);
    });
}

/// A fill has been judged. Whether or not its key took it, the database has answered. Even one
/// that is accepted is handed over, as it may be invalidated before the waiters' next visit.
pub fn filled(
    load: Option<Load>,
    fill: Fill,
    value: Option<&Str>,
    version: Option<Version>,
    now: Millis,
) {
    if let Some(load @ Load { db, name, token }) = load {
        record_fill(load, fill, value.is_none(), now);
        end_at_gate(token, Outcome::Succeeded);
        waiters::hand_over(db, name, token, value, version);
    }
    match fill {
        Fill::Accepted { late } => {
            stats::FILLS_ACCEPTED.add(1);
            stats::FILLS_LATE.add(late.into());
        }
        Fill::Outdated(_) => stats::FILLS_OUTDATED.add(1),
        Fill::Refused => stats::FILLS_REFUSED.add(1),
    }
}

fn record_fill(Load { db, name, token }: Load, fill: Fill, found_no_row: bool, now: Millis) {
    let took = in_flight::end(token, now);
    let outcome = match fill {
        Fill::Accepted { .. } => Count::Filled,
        Fill::Outdated(_) => Count::Outdated,
        Fill::Refused => Count::Refused,
    };
    families::count(name.bytes(), |counts| {
        counts[outcome] += 1;
        counts[Count::NoRow] += u64::from(found_no_row && outcome == Count::Filled);
        took.into_iter().for_each(|took| counts.load_time.add(took));
    });
    if outcome == Count::Refused {
        families::note(db, name.bytes(), KeyEvent::Refusal);
    }
}

/// A token has come back by `UNLOCK`, whether or not its key still honours it.
pub fn unlocked(load: Load, how: Release, held_lock: bool, now: Millis) {
    let (outcome, count) = match how {
        Release::Done => (Outcome::Succeeded, Count::Unlocked),
        Release::Pass { .. } => (Outcome::Succeeded, Count::Passed),
        Release::Failed { .. } => (Outcome::Failed, Count::Failed),
    };
    let took = given_back(load, outcome, now);
    // Otherwise the token has come back before, or was never one.
    if held_lock || took.is_some() {
        families::count(load.name.bytes(), |counts| {
            counts[count] += 1;
            took.into_iter().for_each(|took| counts.load_time.add(took));
        });
    }
}

/// A token has reached nobody.
pub fn undelivered(load: Load) {
    given_back(load, Outcome::Cancelled, host::now());
    families::count(load.name.bytes(), |counts| counts[Count::Unlocked] += 1);
}

/// Returns how long the load took, if that is known.
fn given_back(Load { db, name, token }: Load, outcome: Outcome, now: Millis) -> Option<Millis> {
    end_at_gate(token, outcome);
    waiters::forget_grant(db, name, token);
    in_flight::end(token, now)
}

fn end_at_gate(token: Token, outcome: Outcome) {
    if gates::with(|gates, now| gates.give_back(token.holder.get(), outcome, now)).is_some() {
        waiters::wake_queues();
    }
}

/// A key is about to get a lock. If it still has one that has run out, that load is over.
pub fn take_over(round: Option<Round>, now: Millis) {
    if let Some(holder) = round.filter(|round| round.ran_out(now)).and_then(|round| round.holder) {
        gates::with(|gates, now| gates.ran_out(holder.get(), now));
        // Its slot may be owed to another key.
        waiters::wake_queues();
    }
}

/// No timer watches a lock, so one that ran out is counted when it is replaced or its key goes.
pub fn lock_removed(name: &Str, round: Option<Round>) {
    if round.is_some_and(|round| round.ran_out(host::now())) {
        let flags = Flags::of_server();
        if !flags.replica() && !flags.replaying() {
            stats::LOCKS_RUN_OUT.add(1);
            families::count(name.bytes(), |counts| counts[Count::RanOut] += 1);
        }
    }
}
