//! A load's life: granted, renewed, and then filled, given back or run out. Every step passes here,
//! and only here are the gate, the waiters and the statistics told of it.

use super::{gates, settings, stats, waiters};
use crate::cache::{Fill, Round, State, Token, Version};
use crate::gate::{Outcome, Refusal, Request};
use crate::host::{self, Flags, Str};
use crate::time::Millis;

/// A token, and the key that it was given for or has come back to.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub db: i32,
    pub name: &'a Str,
    pub token: Token,
}

/// Begins the load if its gate allows. A waiter keeps its line's place in the gate's queue.
pub fn grant(
    load: Load,
    mut request: Request,
    state: &State,
    is_waiter: bool,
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
    Ok(())
}

/// Even if its key no longer honours the token, the query is still running.
pub fn renewed(load: Load, lock_ttl: Millis, holds_lock: bool) {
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
pub fn filled(load: Option<Load>, fill: Fill, value: Option<&Str>, version: Option<Version>) {
    if let Some(Load { db, name, token }) = load {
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

/// A token has come back, whether or not its key still honours it.
pub fn given_back(Load { db, name, token }: Load, outcome: Outcome) {
    end_at_gate(token, outcome);
    waiters::forget_grant(db, name, token);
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
pub fn lock_removed(round: Option<Round>) {
    if round.is_some_and(|round| round.ran_out(host::now())) {
        let flags = Flags::of_server();
        stats::LOCKS_RUN_OUT.add((!flags.replica() && !flags.replaying()).into());
    }
}
