//! The timer: repeats, the sweeps of tags and gates, and the waiters.

use cacheguard::cache::DbKey;
use cacheguard::gate::HEARTBEAT;
use cacheguard::time::{Millis, NEVER};
use cacheguard::wait::{self, HandOver, Server, StillWaiting, WaitList, WaiterId};

use super::read::Caller;
use super::{Change, Node};
use crate::event::{Event, Read, Reply};
use crate::keys::Key;
use crate::scenario::{Defect, one_of};

pub const PAUSE_RETRY: Millis = 10;

impl Node {
    pub fn run_timer(&mut self) {
        self.timer_at = NEVER;
        let (now, paused_until) = (self.now, self.pause_left().map(|_| self.now + PAUSE_RETRY));
        let writes = paused_until.unwrap_or_else(|| self.fire_repeats().min(self.sweep_tags()));
        let history = self.trim_history();
        let gates = self.with_gates(|gates, _, gate_time| match gates.sweep(gate_time) {
            NEVER => NEVER,
            end => now + (end - gate_time).min(HEARTBEAT),
        });
        // A small budget lets commands in between the waiters of one line.
        let budget = one_of(&mut self.random, &[1, 3, 512]);
        let waiters = wait::serve(&mut Run { node: self, budget }, paused_until, now);
        self.run_timer_by(writes.min(history).min(gates).min(waiters));
    }

    fn fire_repeats(&mut self) -> Millis {
        while let Some((name, repeat, _)) = self.repeats.take_due(self.now) {
            let (key, stale) = (Key::named(&name.name), repeat.stale);
            self.put(key, self.state(key).invalidate(stale, self.now), Change::KeepValue);
            self.note(Event::Repeated { key, stale });
        }
        self.repeats.next_due()
    }

    fn sweep_tags(&mut self) -> Millis {
        if self.sweep_at <= self.now
            && let Some((_, keys)) = self.primary.tags.next_to_sweep()
        {
            for key in keys.iter().map(|(_, name)| Key::named(name)) {
                if self.primary.entry(key).is_some_and(|entry| entry.is_changed_by_tags()) {
                    self.put(key, self.state(key), Change::KeepValue);
                }
            }
        }
        if self.primary.tags.sweeps_pending() > 0 { self.sweep_at } else { NEVER }
    }

    fn trim_history(&mut self) -> Millis {
        if self.scenario.has(Defect::HistoryIsNotTrimmed) {
            return NEVER;
        }
        let (age, bytes) = (self.scenario.history_age, self.scenario.history_bytes);
        let primary = self.primary.tags.trim_history(age, bytes, self.now);
        primary.min(self.replica.tags.trim_history(age, bytes, self.now))
    }
}

struct Run<'a> {
    node: &'a mut Node,
    budget: usize,
}

impl Server for Run<'_> {
    type Waiter = Read;
    type Visit = ();

    fn with_list<T>(&mut self, body: impl FnOnce(&mut WaitList<Read>) -> T) -> T {
        body(&mut self.node.waiters)
    }

    fn is_over(&self) -> bool {
        self.budget == 0
    }

    fn next_in_queue(&mut self) -> Option<(Millis, DbKey)> {
        let now = self.node.now;
        self.node.with_gates(|gates, waiters, gate_time| {
            waiters.next_in_queue(|gate| {
                let turn = gates.get(gate).map_or(gate_time, |gate| gate.next_turn(gate_time));
                now.saturating_add(turn - gate_time)
            })
        })
    }

    fn begin_visit(&mut self, _: &DbKey) {}

    fn attempt(
        &mut self,
        id: WaiterId,
        handed: Option<HandOver>,
        (): &mut (),
    ) -> Option<StillWaiting> {
        self.budget = self.budget.saturating_sub(1);
        let (reply, waiting) = self.read_again(id, handed, self.node.pause_left().is_none());
        if waiting.is_none() {
            self.answer(id, reply);
        }
        waiting
    }

    fn time_out(&mut self, id: WaiterId, handed: Option<HandOver>) {
        let (reply, _) = self.read_again(id, handed, false);
        self.answer(id, reply);
    }
}

impl Run<'_> {
    fn read_again(
        &mut self,
        id: WaiterId,
        handed: Option<HandOver>,
        may_write: bool,
    ) -> (Reply, Option<StillWaiting>) {
        let (_, &read) = self.node.waiters.get(id).expect("a parked waiter");
        self.node.try_read(read, Caller::Waiter { handed, may_write })
    }

    fn answer(&mut self, id: WaiterId, reply: Reply) {
        let read @ Read { client, key, .. } =
            self.node.waiters.remove(id).expect("a parked waiter");
        self.node.parked.remove(&client);
        self.node.replies.push((read, Some(reply)));
        self.node.note(Event::Answered { client, key, reply, waited: true });
    }
}
