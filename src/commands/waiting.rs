//! Parked clients. A change to a key only marks its line as due; the timer then runs each waiter's
//! job again, oldest first, and answers those that are done.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::background::{self, Footing};
use super::{lock, stats};
use crate::cache::{Lane, Place, Token, WaitList, WaiterId};
use crate::error::{Error, Result};
use crate::host::{
    self, Argv, Blocked, BlockedId, Ctx, Global, OwnedStr, Parking, Str, User, Value,
};
use crate::time::{Millis, SECOND};

/// The most waiters to answer before the server gets back to its other clients.
const BUDGET: usize = 512;
/// A large reply counts as one more waiter for each of these.
const BYTES_PER_WAITER: usize = 4096;
/// The module is not told when a missing key's slot leaves this node, nor when `RENAME`, `COPY`,
/// `MOVE` or `RESTORE` creates the key, so each line has a look this often.
const LONGEST_SLEEP: Millis = SECOND;

/// What a waiter came for.
pub trait Job {
    fn lane(&self) -> Lane;
    /// Must be done if `turn.last`.
    fn attempt(&self, ctx: &mut Ctx, name: &Str, turn: &Turn) -> Result<Attempt>;
}

pub enum Attempt {
    /// `lock` is passed on if the reply cannot be delivered.
    Done {
        reply: Value,
        lock: Option<Token>,
    },
    WaitUntil(Millis),
}

/// The circumstances of one visit to a line.
pub struct Turn {
    pub now: Millis,
    /// The waiter's time is up.
    pub last: bool,
    footing: Footing,
    slot_moved: bool,
    value: OnceCell<Rc<[u8]>>,
}

impl Turn {
    fn last(footing: Footing, now: Millis) -> Self {
        Self { now, last: true, footing, slot_moved: false, value: OnceCell::new() }
    }

    /// A last attempt never writes: its waiter need not be the oldest.
    pub fn may_write(&self) -> Result<bool> {
        if self.slot_moved {
            return Err(Error::new("TRYAGAIN this node no longer serves the key's slot"));
        }
        Ok(self.footing == Footing::Writable && !self.last)
    }

    /// The key's value, copied once for the whole line. No waiter's job changes it.
    pub fn share(&self, value: &[u8]) -> Value {
        Value::Bytes(self.value.get_or_init(|| value.into()).clone())
    }
}

struct Request<J: ?Sized = dyn Job> {
    /// Kept to check the user's permissions again, as they may change during the wait.
    argv: Vec<OwnedStr>,
    user: Option<User>,
    job: J,
}

impl Request {
    fn attempt(&self, ctx: &mut Ctx, turn: &Turn) -> Attempt {
        let attempt = if turn.footing == Footing::Replica {
            // Redis releases blocked clients by itself on a demotion, but Valkey's FAILOVER does not.
            Err(Error::new("UNBLOCKED the server became a replica during the wait"))
        } else if self.user.as_ref().is_some_and(|user| !user.may_run(&self.argv)) {
            Err(Error::new("NOPERM the user lost its permission for this command during the wait"))
        } else {
            // No fill can come to a node that has stopped serving the slot, so nobody waits there.
            self.job.attempt(ctx, &self.argv[1], turn).and_then(|attempt| match attempt {
                Attempt::WaitUntil(_) => turn.may_write().and(Ok(attempt)),
                Attempt::Done { .. } => Ok(attempt),
            })
        };
        attempt.unwrap_or_else(|error| Attempt::Done { reply: Value::Error(error), lock: None })
    }

    fn last_word(&self, ctx: &mut Ctx, footing: Footing, now: Millis) -> Value {
        stats::WAIT_TIMEOUTS.add(1);
        match self.attempt(ctx, &Turn::last(footing, now)) {
            Attempt::Done { reply, .. } => reply,
            Attempt::WaitUntil(_) => unreachable!("a last attempt is done"),
        }
    }
}

struct Waiter {
    client: Blocked,
    request: Rc<Request>,
}

struct Room {
    list: WaitList<Waiter>,
    ids: BTreeMap<BlockedId, WaiterId>,
}

static ROOM: Global<Room> = Global::new(Room { list: WaitList::new(), ids: BTreeMap::new() });

impl Room {
    fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        self.list.remove(id).inspect(|waiter| _ = self.ids.remove(&waiter.client.id()))
    }

    fn remove_client(&mut self, client: BlockedId) -> Option<Waiter> {
        self.remove(*self.ids.get(&client)?)
    }
}

impl Parking for Room {
    fn left(client: BlockedId) {
        ROOM.with(|room| room.remove_client(client));
    }

    fn interrupted(ctx: &mut Ctx, client: BlockedId) -> Value {
        let waiter = ROOM.with(|room| room.remove_client(client));
        waiter.map_or(Value::Nil, |waiter| {
            waiter.request.last_word(ctx, Footing::Paused, host::now())
        })
    }
}

/// Parks the caller on `argv[1]` for at most `timeout`, to be tried again by `until`.
#[inline(never)]
pub fn park(ctx: &mut Ctx, argv: Argv, job: impl Job + 'static, timeout: Millis, until: Millis) {
    stats::WAITS.add(1);
    let (place, lane, now) =
        (Place::new(ctx.db(), argv[1].bytes()), job.lane(), host::precise_now());
    let argv = argv.iter().map(|arg| OwnedStr::new(arg.bytes())).collect();
    let waiter = Waiter {
        request: Rc::new(Request { argv, user: ctx.user(), job }),
        client: ctx.block::<Room>(),
    };
    let until = next_look(until, now);
    background::run_by(ROOM.with(|room| {
        let client = waiter.client.id();
        // The clock is rounded down, and a wait must not end early.
        room.ids.insert(client, room.list.park(place.clone(), lane, now + timeout + 1, waiter));
        room.list.wake_by(&place, until);
        room.list.next_due()
    }));
}

fn next_look(wanted: Millis, now: Millis) -> Millis {
    wanted.clamp(now + 1, now + LONGEST_SLEEP)
}

/// Runs `body` on a key's line, unless nobody waits for anything, which costs next to nothing.
fn with_line<T: Default>(
    db: i32,
    name: &Str,
    body: impl FnOnce(&mut WaitList<Waiter>, &Place) -> T,
) -> T {
    ROOM.with(|room| {
        if room.list.is_empty() {
            T::default()
        } else {
            body(&mut room.list, &Place::new(db, name.bytes()))
        }
    })
}

/// Notes that a key has changed. This is safe while the keyspace is in mid-change.
pub fn wake(db: i32, name: &Str) {
    if with_line(db, name, |list, place| list.wake_by(place, 0)) {
        background::run_by(0);
    }
}

pub fn wake_all() {
    background::run_by(ROOM.with(|room| {
        room.list.wake_all(0);
        room.list.next_due()
    }));
}

pub fn has_readers(db: i32, name: &Str) -> bool {
    with_line(db, name, |list, place| list.oldest(place, &[Lane::Fresh, Lane::Logical]).is_some())
}

pub fn count(db: i32, name: &Str) -> usize {
    with_line(db, name, |list, place| list.len_of(place))
}

pub fn total() -> usize {
    ROOM.with(|room| room.list.len())
}

/// Visits the lines that are due and ends the waits that are over. Returns when it is next needed.
pub fn serve(ctx: &mut Ctx, footing: Footing, now: Millis) -> Millis {
    let mut visit = Visit { footing, now, budget: BUDGET };
    while visit.budget > 0 {
        // Timeouts come first, so that no stream of changes can put them off.
        if let Some(id) = ROOM.with(|room| room.list.overdue(now)) {
            visit.time_out(ctx, id);
        } else if let Some(place) = ROOM.with(|room| room.list.take_due_line(now)) {
            visit.line(ctx, &place);
        } else {
            break;
        }
    }
    ROOM.with(|room| room.list.next_due())
}

struct Visit {
    footing: Footing,
    now: Millis,
    budget: usize,
}

impl Visit {
    fn line(&mut self, ctx: &mut Ctx, place: &Place) {
        ctx.select(place.db);
        let slot_moved =
            self.footing == Footing::Writable && !ctx.serves(&OwnedStr::new(&place.key));
        let turn = Turn { last: false, slot_moved, ..Turn::last(self.footing, self.now) };
        let mut lanes = Lane::ALL.to_vec();
        while let Some((id, lane)) = ROOM.with(|room| room.list.oldest(place, &lanes)) {
            if self.budget == 0 {
                ROOM.with(|room| room.list.wake_by(place, self.now));
                return;
            }
            self.budget -= 1;
            let request =
                ROOM.with(|room| room.list.get(id).map(|(_, waiter)| waiter.request.clone()));
            match request.expect("a member of the line").attempt(ctx, &turn) {
                Attempt::Done { reply, lock } => {
                    self.answer(id, reply, lock.map(|token| (place.clone(), token)))
                }
                Attempt::WaitUntil(until) => {
                    lanes.retain(|other| *other != lane);
                    let until = next_look(until, self.now);
                    ROOM.with(|room| room.list.wake_by(place, until));
                }
            }
        }
    }

    /// The line gets its turn first, so that a waiter is not timed out beside a free lock.
    fn time_out(&mut self, ctx: &mut Ctx, id: WaiterId) {
        let find = |room: &mut Room| {
            room.list.get(id).map(|(place, waiter)| (place.clone(), waiter.request.clone()))
        };
        let Some((place, request)) = ROOM.with(find) else { return };
        self.line(ctx, &place);
        if ROOM.with(find).is_some() {
            let reply = request.last_word(ctx, self.footing, self.now);
            self.answer(id, reply, None);
        }
    }

    fn answer(&mut self, id: WaiterId, reply: Value, lock: Option<(Place, Token)>) {
        self.budget = self.budget.saturating_sub(reply.weight() / BYTES_PER_WAITER);
        if let Some(waiter) = ROOM.with(|room| room.remove(id)) {
            let pass_on = lock.map(|(place, token)| {
                Box::new(move || lock::orphan(place, token)) as Box<dyn FnOnce()>
            });
            waiter.client.answer(reply, pass_on);
        }
    }
}
