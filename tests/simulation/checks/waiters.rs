//! Each waiter gets one reply, by its timeout, as soon as there is one to give, and in its turn.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::num::NonZeroU64;

use cacheguard::cache::{Content, Entry, Reading, State, Status, Token, Version};
use cacheguard::engine::cache::store;
use cacheguard::engine::recovery::distrust;
use cacheguard::engine::{Engine, PAUSE_RETRY};
use cacheguard::host::Key as _;
use cacheguard::time::Millis;

use super::gates::{Gates, covers};
use super::{Guarantee, Moment, Verdict, ensure};
use crate::event::{Client, Event, Read, Reply, Set};
use crate::keys::{Key, Value};
use crate::servers::Servers;

/// When a view began. With `LAG` that is known only to the millisecond.
#[derive(Clone, Copy)]
pub struct View {
    pub time: Millis,
    pub moment: Option<Moment>,
}

impl View {
    fn new(moment: Moment, time: Millis, lag: Millis) -> Self {
        Self { time: time - lag, moment: (lag == 0).then_some(moment) }
    }

    fn compare(self, other: Self) -> Ordering {
        self.moment.zip(other.moment).map_or(self.time.cmp(&other.time), |(a, b)| a.cmp(&b))
    }
}

/// A token that is out.
struct Load {
    moment: Moment,
    granted: Millis,
    lock_until: Millis,
    floor: Option<Version>,
}

struct Waiter {
    read: Read,
    began: Moment,
    view: View,
    timeout: Millis,
    /// The next millisecond, or the end of a stall that has begun by then.
    deadline: Millis,
    /// A fill has come that it must be handed.
    is_owed: bool,
    /// Nothing but its gate was last seen to hold it back.
    queued: bool,
    /// A token has been granted during its line's wait.
    has_seen_load: bool,
}

#[derive(Default)]
pub struct Waiters {
    /// Oldest first.
    all: Vec<Waiter>,
    loads: BTreeMap<NonZeroU64, Load>,
    /// Those that may be handed over.
    fills: Vec<(Key, View, Option<Value>)>,
    /// Memory is so short that waiters may be timed out early, to make way for keys.
    make_way: bool,
}

impl Waiters {
    /// That of the waiter whom this event answers.
    pub fn view(&self, event: &Event) -> Option<View> {
        let Event::Answered { client, waited: true, .. } = *event else { return None };
        Some(self.all[self.position(client)?].view)
    }

    /// When the token of this fill was granted.
    pub fn granted(&self, event: &Event) -> Option<Millis> {
        let Event::Wrote(set, _) = event else { return None };
        Some(self.loads.get(&set.token?.holder)?.granted)
    }

    pub fn wait_for(&self, key: Key) -> bool {
        self.all.iter().any(|waiter| waiter.read.key == key)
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
                // `LAG` is rounded up, and a waiter must not pass for older than it is.
                view: View::new(moment, now + read.lag.min(1), read.lag),
                is_owed: false,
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
                self.loads.insert(
                    token.holder,
                    Load { moment, granted: now, lock_until: now + read.lock_ttl, floor },
                );
                self.line(read.key).for_each(|waiter| waiter.has_seen_load = true);
            }
            Event::Renewed { token, lock_ttl, .. } => {
                let load = self.loads.get_mut(&token.holder).filter(|load| load.lock_until > now);
                load.into_iter().for_each(|load| load.lock_until = now + lock_ttl);
            }
            Event::Unlocked { token, .. } => _ = self.loads.remove(&token.holder),
            Event::Wrote(set, _) => self.offer(set, now),
            Event::Restarted(_) => self.loads.clear(),
            Event::Memory(memory) => self.make_way = memory.is_evicting(),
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
        let waiter = waiter.unwrap();
        if reply.status == Status::Miss && !reply.token.is_some_and(Token::is_shared) {
            self.check_view(&waiter)?;
        }
        let mut fills =
            self.fills.iter().rev().filter(|fill| (fill.0, fill.2) == (key, reply.value));
        let allowed =
            !reply.is_handed_over || fills.any(|fill| fill.1.compare(waiter.view).is_ge());
        ensure(allowed, Guarantee::HandOverToEarlierWaiters, Some(key), || {
            format!("waiter {client} is handed a row from before its view, or below the floor")
        })
    }

    /// A load that has outlasted its lock may have been forgotten, unless a line was following it.
    fn offer(&mut self, set: Set, now: Millis) {
        let Some(load) = set.token.and_then(|token| self.loads.remove(&token.holder)) else {
            return;
        };
        if set.version.is_some() && set.version < load.floor {
            return;
        }
        let view = View::new(load.moment, load.granted, set.lag);
        self.fills.push((set.key, view, set.value));
        for waiter in self.line(set.key).filter(|waiter| view.compare(waiter.view).is_gt()) {
            waiter.is_owed |= load.moment > waiter.began || load.lock_until > now;
        }
    }

    /// The token goes to the waiter whose row will serve the most others.
    fn check_view(&mut self, loader: &Waiter) -> Verdict {
        let Read { client, key, lag, logical, .. } = loader.read;
        let mut lane = self.line(key).filter(|other| lag > 0 && other.read.logical == logical);
        let newer =
            lane.find(|other| other.read.lag == 0 || other.view.compare(loader.view).is_gt());
        ensure(newer.is_none(), Guarantee::NewestViewLoads, Some(key), || {
            format!(
                "waiter {client} is to load, though {} has a newer view",
                newer.unwrap().read.client
            )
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
    fn at_rest(&mut self, servers: &mut Servers, gates: &Gates, until: Millis) -> Verdict {
        let (Read { client, key, logical, .. }, now) = (self.read, servers.now());
        ensure(self.deadline >= until, Guarantee::OneReplyByTimeout, Some(key), || {
            format!("waiter {client} gets no reply by {}", self.deadline)
        })?;
        ensure(!self.is_owed, Guarantee::AnsweredWithinTwoLoads, Some(key), || {
            format!("waiter {client} is not answered by a load that is as new as its view")
        })?;
        self.queued = false;
        // A line learns of the end of a pause by trying.
        if now < servers.primary.process.paused_until.get() + PAUSE_RETRY {
            return Ok(());
        }
        let stored = servers.primary.key(key.name());
        let is_distrusted = distrust::applies_to(stored.engine, (&stored.name).into());
        let read = |time| {
            let state = store::state(&stored, time).unwrap();
            let content = if is_distrusted { Content::Nothing } else { state.content };
            State { content, ..state }.read(logical, 0, time)
        };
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
