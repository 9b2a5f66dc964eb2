//! A gate admits no more than its limits, and counts no load that is over.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use cacheguard::cache::Token;
use cacheguard::engine::Engine;
use cacheguard::gate::{self, Gate, HEARTBEAT, Limits, Spec};
use cacheguard::time::{Millis, SECOND};

use super::{Guarantee, Verdict, ensure};
use crate::event::{Event, Read};
use crate::keys::Family;

/// A token that has not come back.
struct Out {
    token: Token,
    batch: Option<u32>,
    /// Until then its gate has to count it.
    surely_until: Millis,
    /// From a heartbeat after that, its gate must not.
    at_most_until: Millis,
}

/// The account of one family, whether or not it has a gate.
#[derive(Default)]
struct Account {
    limits: Limits,
    was_limited: bool,
    out: Vec<Out>,
    /// The batch of each lock that has had one, which it rejoins if it is revived.
    batches: BTreeMap<NonZeroU64, u32>,
    /// How much of the rate's burst is used, in thousandths of a load, and since when.
    used: (i64, Millis),
}

#[derive(Default)]
pub struct Gates([Account; Family::ALL.len()]);

pub fn covers(spec: &Spec, family: Family) -> bool {
    spec.pattern.text().starts_with(family.prefix().as_bytes())
}

impl Gates {
    pub fn queues(&self, family: Family) -> bool {
        let limits = self.0[family as usize].limits;
        limits.enforce && limits.queue.is_some()
    }

    /// Whether the family has, or has had, a limit that can turn a waiter away.
    pub fn may_have_refused(&self, family: Family) -> bool {
        self.0[family as usize].was_limited
    }

    /// The timer may notice the end of a silent load one heartbeat late.
    pub fn may_be_late(&self, family: Family, now: Millis) -> bool {
        self.queues(family) && self.0[family as usize].out.iter().any(|it| it.surely_until <= now)
    }

    pub fn check(&mut self, event: &Event, now: Millis) -> Verdict {
        match *event {
            Event::Granted { read, token, .. } => {
                return self.0[read.key.family as usize].grant(read, token, now);
            }
            Event::Renewed { key, token, lock_ttl, held } => {
                self.0[key.family as usize].renew(token, lock_ttl, held, now);
            }
            Event::Wrote(set, _) => {
                self.0[set.key.family as usize].out.retain(|out| Some(out.token) != set.token);
            }
            Event::Unlocked { key, token, .. } => {
                self.0[key.family as usize].out.retain(|out| out.token != token);
            }
            Event::Stalled(span) | Event::Paused(span) => {
                let all = self.0.iter_mut().flat_map(|account| &mut account.out);
                all.for_each(|out| out.at_most_until += span + HEARTBEAT);
            }
            Event::GatesSet(ref setting) => {
                let specs = gate::parse(setting.as_bytes()).unwrap();
                for (account, family) in self.0.iter_mut().zip(Family::ALL) {
                    let spec = specs.iter().find(|spec| covers(spec, family));
                    account.limits = spec.map(|spec| spec.limits).unwrap_or_default();
                    account.was_limited |= account.limits != Limits::default();
                    // The new limits are not answerable for the loads that the old ones let in.
                    account.used = (0, now);
                    account.out.iter_mut().for_each(|out| out.surely_until = 0);
                }
            }
            Event::Restarted(_) => {
                self.0.iter_mut().for_each(|it| (it.out, it.used) = Default::default());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn at_rest(&mut self, engine: &Engine, now: Millis) -> Verdict {
        for account in &mut self.0 {
            account.out.retain(|out| out.at_most_until + HEARTBEAT > now);
        }
        let out: usize = self.0.iter().map(|account| account.out.len()).sum();
        let in_flight: usize = engine.gates.with(|all| all.iter().map(Gate::in_flight).sum());
        ensure(in_flight <= out, Guarantee::NoLeakedSlot, None, || {
            format!("the gates count {in_flight} loads, but only {out} tokens are out")
        })
    }
}

impl Account {
    fn grant(&mut self, read: Read, token: Token, now: Millis) -> Verdict {
        let Read { key, batch, lock_ttl, .. } = read;
        let rides = batch.is_some() && self.out.iter().any(|out| out.batch == batch);
        self.out.push(Out { token, batch, surely_until: now + 1, at_most_until: 0 });
        self.batches.extend(batch.map(|batch| (token.holder, batch)));
        self.renew(token, lock_ttl, true, now);
        if rides || !self.limits.enforce {
            return Ok(());
        }
        if let Some(rate) = self.limits.rate {
            let (used, since) = self.used;
            self.used = ((used - (now - since) * rate).max(0) + SECOND, now);
            ensure(self.used.0 <= rate * SECOND, Guarantee::GateRate, None, || {
                format!("the load of {key} exceeds rate={rate}")
            })?;
        }
        let Some(most) = self.limits.concurrency else { return Ok(()) };
        let running = self.out.iter().filter(|out| out.surely_until > now);
        let mut loads: Vec<_> = running.map(|out| out.batch.ok_or(out.token.holder)).collect();
        loads.sort_unstable();
        loads.dedup();
        ensure(loads.len() as i64 <= most, Guarantee::GateConcurrency, None, || {
            format!("with that of {key}, {} loads run at concurrency={most}", loads.len())
        })
    }

    /// A loader that has been silent for too long may get a slot back, beyond the limit.
    fn renew(&mut self, token: Token, lock_ttl: Millis, held: bool, now: Millis) {
        let until = now + lock_ttl.max(self.limits.timeout.unwrap_or(0));
        if held && self.out.iter().all(|out| out.token != token) {
            let batch = self.batches.get(&token.holder).copied();
            self.out.push(Out { token, batch, surely_until: 0, at_most_until: 0 });
        }
        let Some(own) = self.out.iter_mut().find(|out| out.token == token) else { return };
        if own.surely_until > now {
            own.surely_until = until;
        }
        // A batch lasts as long as the longest of its locks.
        let batch = own.batch;
        let load = |out: &Out| out.token == token || (batch.is_some() && out.batch == batch);
        let ends = self.out.iter().filter(|out| load(out)).map(|out| out.at_most_until);
        let latest = ends.fold(until, Millis::max);
        self.out.iter_mut().filter(|out| load(out)).for_each(|out| out.at_most_until = latest);
    }
}
