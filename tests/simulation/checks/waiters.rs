//! Each waiter gets one reply, by its timeout, as soon as there is one to give, and in its turn.

use cacheguard::cache::{Entry, Reading, Status, Token, Version};
use cacheguard::engine::cache::store;
use cacheguard::engine::{Engine, PAUSE_RETRY};
use cacheguard::host::Key as _;
use cacheguard::time::Millis;

use super::gates::{Gates, covers};
use super::{Guarantee, Moment, Verdict, ensure};
use crate::event::{Client, Event, Read, Reply, Set};
use crate::keys::{Key, Value};
use crate::servers::Servers;

struct Waiter {
    read: Read,
    began: Moment,
    timeout: Millis,
    /// The next millisecond, or the end of a stall that has begun by then.
    deadline: Millis,
    /// The tokens granted during its wait that are still out, with the key's floor at the time.
    loads: Vec<(Token, Option<Version>)>,
    /// What those have brought, and it may be handed.
    fills: Vec<Option<Value>>,
    /// Nothing but its gate was last seen to hold it back.
    queued: bool,
    /// A token has been granted during its line's wait.
    has_seen_load: bool,
}

#[derive(Default)]
pub struct Waiters {
    /// Oldest first.
    all: Vec<Waiter>,
    /// Memory is so short that waiters may be timed out early, to make way for keys.
    make_way: bool,
}

impl Waiters {
    /// When the wait that this event ends began.
    pub fn began(&self, event: &Event) -> Option<Moment> {
        let Event::Answered { client, waited: true, .. } = *event else { return None };
        Some(self.all[self.position(client)?].began)
    }

    fn position(&self, client: Client) -> Option<usize> {
        self.all.iter().position(|waiter| waiter.read.client == client)
    }

    fn line(&mut self, key: Key) -> impl Iterator<Item = &mut Waiter> {
        self.all.iter_mut().filter(move |waiter| waiter.read.key == key)
    }

    pub fn check(&mut self, event: &Event, gates: &Gates, moment: Moment, now: Millis) -> Verdict {
        match *event {
            Event::Parked(read) => self.all.push(Waiter {
                read,
                began: moment,
                timeout: now + read.wait,
                deadline: now + read.wait + 1,
                loads: Vec::new(),
                fills: Vec::new(),
                queued: false,
                has_seen_load: self
                    .all
                    .iter()
                    .any(|it| it.read.key == read.key && it.has_seen_load),
            }),
            Event::Answered { waited: false, .. } => return Ok(()),
            Event::Answered { client, key, reply, .. } => self.answer(client, key, reply, now)?,
            Event::Left(client) => self.all.retain(|waiter| waiter.read.client != client),
            Event::Granted { read, token, floor } => {
                if read.batch.is_none() && gates.queues(read.key.family) {
                    self.check_turn(read)?;
                }
                for waiter in self.line(read.key) {
                    waiter.loads.push((token, floor));
                    waiter.has_seen_load = true;
                }
            }
            Event::Unlocked { key, token, .. } => {
                self.line(key).for_each(|waiter| waiter.loads.retain(|load| load.0 != token));
            }
            Event::Wrote(set, _) => self.line(set.key).for_each(|waiter| waiter.offer(set)),
            Event::Memory(memory) => self.make_way = memory.evicts && memory.used >= 0.95,
            Event::Stalled(_) => {
                self.all.iter_mut().for_each(|it| it.deadline = it.deadline.max(now))
            }
            _ => {}
        }
        let touched = |waiter: &&mut Waiter| event.key().is_none_or(|key| key == waiter.read.key);
        self.all.iter_mut().filter(touched).for_each(|waiter| waiter.queued = false);
        Ok(())
    }

    fn answer(&mut self, client: Client, key: Key, reply: Reply, now: Millis) -> Verdict {
        let waiter = self.position(client).map(|index| self.all.remove(index));
        let busy = reply.status == Status::Busy;
        let expected =
            waiter.as_ref().is_some_and(|waiter| !busy || self.make_way || now >= waiter.timeout);
        ensure(expected, Guarantee::OneReplyByTimeout, Some(key), || {
            format!("waiter {client} gets a second reply, or is timed out early")
        })?;
        let allowed = !reply.is_handed_over || waiter.unwrap().fills.contains(&reply.value);
        ensure(allowed, Guarantee::HandOverToEarlierWaiters, Some(key), || {
            format!("waiter {client} is handed a row from before its wait, or below the floor")
        })
    }

    /// A line has the place of its oldest waiter, and a newcomer is behind all.
    fn check_turn(&self, Read { client, key, .. }: Read) -> Verdict {
        let is_waiter = self.position(client).is_some();
        let mut ahead = self.all.iter().take_while(|other| !is_waiter || other.read.key != key);
        let passed = ahead.find(|other| other.queued && other.read.key.family == key.family);
        ensure(passed.is_none(), Guarantee::OldestFirst, None, || {
            format!("client {client} is admitted ahead of waiter {}", passed.unwrap().read.client)
        })
    }

    pub fn at_rest(&mut self, servers: &mut Servers, gates: &Gates, until: Millis) -> Verdict {
        self.all.iter_mut().try_for_each(|waiter| waiter.at_rest(servers, gates, until))
    }
}

impl Waiter {
    fn offer(&mut self, set: Set) {
        if let Some(index) = self.loads.iter().position(|load| Some(load.0) == set.token) {
            let (_, floor) = self.loads.swap_remove(index);
            if set.version.zip(floor).is_none_or(|(version, floor)| version >= floor) {
                self.fills.push(set.value);
            }
        }
    }

    fn at_rest(&mut self, servers: &mut Servers, gates: &Gates, until: Millis) -> Verdict {
        let (Read { client, key, logical, .. }, now) = (self.read, servers.now());
        ensure(self.deadline >= until, Guarantee::OneReplyByTimeout, Some(key), || {
            format!("waiter {client} gets no reply by {}", self.deadline)
        })?;
        ensure(self.fills.is_empty(), Guarantee::AnsweredWithinTwoLoads, Some(key), || {
            format!("waiter {client} is not answered by a load that began during its wait")
        })?;
        self.queued = false;
        // A line learns of the end of a pause by trying.
        if now < servers.primary.process.paused_until.get() + PAUSE_RETRY {
            return Ok(());
        }
        let stored = servers.primary.key(key.name());
        let read = |time| store::state(&stored, time).unwrap().read(logical, 0, time);
        let (reading, free) = (read(now), Reading::Lockable { served: None });
        let at_gate = reading == free && is_held_at_gate(stored.engine, key);
        // A line that a gate cannot take may sleep outside its queue, for a load that is in flight.
        let round = stored.native::<Entry>().and_then(|entry| entry.round());
        let has_holder = round.is_some_and(|round| round.holder.is_some());
        let awaits_load = (has_holder || self.has_seen_load) && gates.may_have_refused(key.family);
        self.queued = at_gate && !awaits_load && read(until) == free;
        let has_reason = match reading {
            Reading::Settled(answer) => answer.status == Status::Busy,
            Reading::Lockable { .. } => {
                at_gate || awaits_load || gates.may_be_late(key.family, now)
            }
        };
        ensure(has_reason, Guarantee::NoNeedlessWait, None, || {
            format!("waiter {client} is left parked, though {key} has an answer or a lock for it")
        })
    }
}

fn is_held_at_gate(engine: &Engine, key: Key) -> bool {
    engine.gates.with(|gates| {
        let now = gates.read_clock(engine.host.monotonic(), false);
        gates.iter().find(|gate| covers(&gate.spec, key.family)).is_some_and(|gate| {
            let limits = gate.spec.limits;
            let full = limits.concurrency.is_some_and(|most| gate.in_flight() as i64 >= most);
            (full || limits.rate.is_some()) && gate.next_turn(now) > now
        })
    })
}
