//! Reading a key, in up to three steps. [`hit`] and then [`look`] change nothing, and give most
//! answers. [`lock`] is for a key that wants loading.

use std::rc::Rc;

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Answer, Entry, Reading, Status, Token, Version};
use crate::engine::filters::guard::Guard;
use crate::engine::loads::{self, Load, Loader};
use crate::engine::tags::index;
use crate::engine::timer::PAUSE_RETRY;
use crate::engine::waiters::{self, Visit};
use crate::engine::{gates, memory, settings};
use crate::error::{Error, Result};
use crate::gate::{GateId, Refusal, Request};
use crate::host::{self, Ctx, Key, Str};
use crate::syntax::ReadOptions;
use crate::time::{Millis, NEVER};

#[derive(Clone, Copy)]
pub enum Caller<'a> {
    Client,
    Waiter(&'a Visit),
}

impl Caller<'_> {
    fn now(self) -> Millis {
        match self {
            Self::Client => host::now(),
            Self::Waiter(visit) => visit.now,
        }
    }
}

pub enum Lookup<'k> {
    Answered(Answer, Option<&'k [u8]>),
    /// There is nothing to serve, or it is time for a refresh.
    WantsLoad(Reading),
}

/// The fast path: a fresh value that is not yet due for an early refresh.
#[inline(always)]
pub fn hit<'k>(key: &'k Key, options: &ReadOptions) -> Option<(Answer, &'k [u8])> {
    if !options.with_ttl && options.early == 0 {
        return store::fresh_value(key).map(|value| (Status::Hit.answer(0), value));
    }
    let (value, left) = store::fresh_value_and_time(key)?;
    (left >= options.early)
        .then_some((Status::Hit.answer(if left == NEVER { -1 } else { left }), value))
}

/// The rule of a read, for whatever is no [`hit`].
#[inline(never)]
pub fn look<'k>(key: &'k Key, options: &ReadOptions, caller: Caller) -> Result<Lookup<'k>> {
    let now = caller.now();
    Ok(match store::state(key, now)?.read(options.logical, options.early, now) {
        reading @ Reading::Settled(answer) if reading.serves() => {
            Lookup::Answered(answer, value_of(key, answer))
        }
        reading => Lookup::WantsLoad(reading),
    })
}

/// What a reader that takes no lock gets.
#[inline(always)]
pub fn peek<'k>(key: &'k Key, options: &ReadOptions) -> Result<(Answer, Option<&'k [u8]>)> {
    if let Some((answer, value)) = hit(key, options) {
        return Ok((answer, Some(value)));
    }
    let now = host::now();
    let answer = store::state(key, now)?.peek(now).unwrap_or(Status::Miss.answer(0));
    Ok((answer, value_of(key, answer)))
}

/// The value, if it stays fresh for longer than `margin`.
#[inline(always)]
pub fn fresh<'k>(key: &'k Key, margin: Millis) -> Result<Option<&'k [u8]>> {
    let value = match margin {
        0 => store::fresh_value(key),
        _ => store::fresh_value_and_time(key)
            .and_then(|(value, left)| (left > margin).then_some(value)),
    };
    if value.is_none() {
        store::entry(key)?;
    }
    Ok(value)
}

/// What `WITHVERSION` reports, if it is asked for.
#[inline(always)]
pub fn floor(key: &Key, options: &ReadOptions) -> Option<Version> {
    if options.with_version {
        key.native::<Entry>()?.state().at(host::now()).floor_version()
    } else {
        None
    }
}

fn value_of<'k>(key: &'k Key, answer: Answer) -> Option<&'k [u8]> {
    if answer.status.has_value() { store::value(key) } else { None }
}

pub struct OwnedAnswer {
    pub answer: Answer,
    /// A copy, as the key has to be closed before its lock is published.
    pub value: Option<Rc<[u8]>>,
    /// With `busy`: the gate at which to queue, if it is no lock that is in the way.
    pub queue_at: Option<GateId>,
}

impl From<Answer> for OwnedAnswer {
    fn from(answer: Answer) -> Self {
        Self { answer, value: None, queue_at: None }
    }
}

impl From<Refusal> for OwnedAnswer {
    fn from(refusal: Refusal) -> Self {
        Self { queue_at: refusal.queue, ..refusal.answer().into() }
    }
}

/// Goes on from [`Lookup::WantsLoad`]: asks the guard, and takes the lock if it can be had.
pub fn lock(
    ctx: &mut Ctx,
    name: &Str,
    options: &ReadOptions,
    seen: Reading,
    guard: Option<Guard>,
    caller: Caller,
) -> Result<OwnedAnswer> {
    match (seen, guard) {
        (_, Some(guard)) if !seen.serves() && guard.rejects(ctx)? => {
            return Ok(Status::Absent.answer(0).into());
        }
        (Reading::Settled(answer), None) => return Ok(answer.into()),
        _ => {}
    }
    let (db, obstacle) = (ctx.db(), obstacle(ctx, name, caller));
    let loader = match caller {
        Caller::Client => Loader { client: ctx.client_id(), is_waiter: false },
        Caller::Waiter(visit) => Loader { client: visit.client, is_waiter: true },
    };
    // Another module's code may have run since the first look, so the key is read again.
    let (key, now) = (ctx.write(name), caller.now());
    let state = store::state(&key, now)?;
    let with_value =
        |answer| OwnedAnswer { value: value_of(&key, answer).map(Rc::from), ..answer.into() };
    let served = match state.read(options.logical, options.early, now) {
        Reading::Settled(answer) => return Ok(with_value(answer)),
        Reading::Lockable { served } => served,
    };
    store::check_size(store::value(&key).unwrap_or_default())?;
    let lease = settings::lease(options.lock_ttl);
    let refresh = served.is_some();
    let new_token = Token::new(index::with(|tags| tags.open_round(now)), &mut rand::rng());
    let (locked, token) = state.lock(new_token, refresh, lease, now);
    let ask_gate = || {
        loads::take_over(state.round, now);
        let request = Request {
            batch: options.batch,
            refresh,
            ..Request::new(token.holder.get(), lease.ttl)
        };
        loads::grant(Load { db, name, token }, request, &state, loader, now).err()
    };
    let refusal = match obstacle {
        Some(obstacle) => Some(obstacle.map(OwnedAnswer::from)),
        None => ask_gate().map(|refusal| Ok(refusal.into())),
    };
    if let Some(refusal) = refusal {
        return served.map_or(refusal, |answer| Ok(with_value(answer)));
    }
    let answer = served.unwrap_or(Status::Miss.answer(lease.ttl));
    let granted = with_value(Answer { token: Some(token), ..answer });
    store::put(key, Change::keeping_value(locked, KeyspaceEvent::Lock))?.publish(ctx, name);
    Ok(granted)
}

/// What keeps this caller from a lock even if it is free, apart from a gate.
fn obstacle(ctx: &mut Ctx, name: &Str, caller: Caller) -> Option<Result<Answer>> {
    match caller {
        Caller::Waiter(visit) => match visit.may_write() {
            Err(error) => return Some(Err(error)),
            Ok(false) if visit.timed_out => {
                let retry_in = gates::retry_in(name.bytes()).max(PAUSE_RETRY);
                return Some(Ok(Status::Busy.answer(retry_in)));
            }
            Ok(false) => return Some(Ok(Status::Busy.answer(PAUSE_RETRY))),
            // Redis updates its OOM flag only when it runs a command, so a timer must check memory
            // itself.
            Ok(true) if ctx.flags().over_maxmemory() && !ctx.flags().evicts() => {
                return Some(Err(Error::out_of_memory()));
            }
            Ok(true) => {}
        },
        // The lock has only just come free, and is about to go to the oldest waiter.
        Caller::Client if waiters::is_lock_owed(ctx.db(), name) => {
            return Some(Ok(Status::Busy.answer(1)));
        }
        Caller::Client => {}
    }
    memory::is_full(ctx).then(|| Err(Error::out_of_memory()))
}
