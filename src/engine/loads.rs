//! A load's life: granted, renewed, and then filled, given back or run out. Every step passes here,
//! and only here are the gate and the statistics told of it.

use super::{gates, stats};
use crate::cache::{Fill, Round, Token};
use crate::gate::Outcome;
use crate::host::{self, Flags, Str};
use crate::time::Millis;

/// Begins a load if its gate allows, in place of the lock of `round` if that has run out.
/// Otherwise returns how long until the gate will.
pub fn grant(
    name: &Str,
    round: Option<Round>,
    token: Token,
    lock_ttl: Millis,
) -> Result<(), Millis> {
    // Its load ends now, even if the gate's own clock is a moment behind.
    if let Some(ran_out) = round.and_then(|round| round.holder) {
        gates::end(ran_out.get(), Outcome::Failed);
    }
    gates::admit(name, token.holder.get(), lock_ttl)?;
    stats::LOCKS_GRANTED.add(1);
    Ok(())
}

pub fn renewed(name: &Str, token: Token, lock_ttl: Millis) {
    gates::renew(name, token.holder.get(), lock_ttl);
}

/// A fill has been judged. Whether or not its key took it, the database has answered.
pub fn filled(token: Option<Token>, fill: Fill) {
    given_back(token, Outcome::Succeeded);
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
pub fn given_back(token: Option<Token>, outcome: Outcome) {
    if let Some(token) = token {
        gates::end(token.holder.get(), outcome);
    }
}

/// No timer watches a lock, so one that ran out is counted when it is replaced or its key goes.
pub fn lock_removed(round: Option<Round>) {
    if round.is_some_and(|round| round.ran_out(host::now())) {
        let flags = Flags::of_server();
        stats::LOCKS_RUN_OUT.add((!flags.replica() && !flags.replaying()).into());
    }
}
