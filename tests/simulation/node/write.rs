//! The commands that write a key, give back or renew its lock, or invalidate it.

use cacheguard::cache::{Fill, Repeat, State, Token, Write};
use cacheguard::gate::Outcome;
use cacheguard::syntax::{Invalidation, Release};
use cacheguard::tag::TagInvalidation;
use cacheguard::time::Millis;

use super::{Change, Node};
use crate::event::{Event, Set};
use crate::keys::{Key, RowTags, Value};
use crate::scenario::Defect;

impl Node {
    pub fn write(&mut self, set: Set) {
        self.operations += 1;
        let Set { key, value, content, condition, version, tags } = set;
        let fenced = set.token().and_then(|token| match self.scenario.defect {
            Some(Defect::NoFence) => None,
            Some(Defect::FenceRefusesAll) => Some(0),
            _ => self.primary.tags.fence(token.round, tags.names()),
        });
        let write = Write { content, version, condition, fenced };
        let (fill, next) = self.state(key).write(write, self.now);
        if let Some(token) = set.token() {
            if !self.scenario.has(Defect::FillsKeepTheirSlot) {
                self.end_at_gate(token.holder.get(), Outcome::Succeeded);
            }
            self.hand_over(set, token);
        }
        if let Some(next) = next {
            let refused = fill == Fill::Refused;
            self.put(key, next, if refused { Change::KeepValue } else { Change::Set(value, tags) });
        }
        self.note(Event::Wrote(set, fill));
    }

    fn hand_over(&mut self, Set { key, value, version, .. }: Set, token: Token) {
        let (name, bytes) = (self.name(key), value.map(Value::encode));
        match self.scenario.defect {
            Some(Defect::NoHandOver) => return,
            Some(Defect::HandsOverToAll) => self.waiters.note_grant(&name, token, None),
            _ => {}
        }
        if self.waiters.hand_over(&name, token, bytes.as_ref().map(|it| &it[..]), version) {
            self.run_timer_by(0);
        }
    }

    fn end_at_gate(&mut self, lock: u64, outcome: Outcome) {
        self.with_gates(|gates, _, now| gates.give_back(lock, outcome, now));
        self.wake_queues();
    }

    pub fn renew(&mut self, key: Key, token: Token, lock_ttl: Millis) {
        self.operations += 1;
        let renewed = self.state(key).renew(token, self.lease(lock_ttl), self.now);
        renewed.inspect(|&state| self.put(key, state, Change::KeepValue));
        let (name, held) = (self.name(key).name, renewed.is_some());
        self.with_gates(|gates, _, now| {
            gates.renew(
                (held && !token.is_shared()).then_some(&name),
                token.holder.get(),
                lock_ttl,
                now,
            );
        });
        self.note(Event::Renewed { key, token, lock_ttl, held });
    }

    /// `Outcome::Cancelled` stands for a token that never reached its client.
    pub fn unlock(&mut self, key: Key, token: Token, how: Release, outcome: Outcome) {
        self.operations += 1;
        self.end_at_gate(token.holder.get(), outcome);
        if self.waiters.forget_grant(&self.name(key), token) {
            self.run_timer_by(0);
        }
        let (state, late_fill, now) = (self.state(key), self.scenario.late_fill, self.now);
        let released = match how {
            Release::Done => state.unlock(token, 0, late_fill, now),
            Release::Failed { backoff } => state.unlock(token, backoff.unwrap(), late_fill, now),
            Release::Pass { window } => state.pass(token, window.unwrap(), late_fill, now),
        };
        released.inspect(|&state| self.put(key, state, Change::KeepValue));
        self.note(Event::Unlocked { key, token, how, held: released.is_some() });
    }

    pub fn invalidate(&mut self, key: Key, options: Invalidation) {
        self.operations += 1;
        let (Invalidation { stale, again, version, hold }, now) = (options, self.now);
        let held = self.state(key).hold(version, now + hold.unwrap_or(self.scenario.hold));
        self.put(key, held.invalidate(stale, now), Change::KeepValue);
        if let Some(due) = again.map(|delay| now + delay + 1) {
            self.repeats.add(self.name(key), Repeat { due, stale });
            self.run_timer_by(due);
        }
    }

    pub fn invalidate_tag(&mut self, row: usize, stale: Millis) {
        self.operations += 1;
        let (name, bytes) = (RowTags::name(row), self.scenario.history_bytes);
        let invalidation = TagInvalidation::new(stale, self.scenario.hold, self.now);
        if self.primary.tags.sweeps_pending() == 0 {
            self.sweep_at = self.now + self.scenario.sweep_delay;
        }
        self.primary.tags.invalidate(name, invalidation, bytes);
        if !self.scenario.has(Defect::ReplicaMissesTags) {
            let received = TagInvalidation::decode(&invalidation.encode()).unwrap();
            self.replica.tags.invalidate(name, received, bytes);
        }
        self.run_timer_by(0);
    }

    /// To the module, an eviction is the same.
    pub fn del(&mut self, key: Key) {
        self.operations += 1;
        let holder = self.state(key).round.and_then(|round| round.holder);
        if let Some(holder) = holder.filter(|_| self.scenario.has(Defect::DelEndsLoad)) {
            self.end_at_gate(holder.get(), Outcome::Cancelled);
        }
        self.put(key, State::default(), Change::KeepValue);
        self.note(Event::Removed(key));
    }
}
