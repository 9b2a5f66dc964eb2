//! Reading a key, in up to three steps. [`hit`] and then [`look`] change nothing, and give most
//! answers. [`lock`] is for a key that wants loading.

use std::rc::Rc;

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Answer, Content, Entry, Reading, State, Status, Version};
use crate::engine::audit::choose;
use crate::engine::bloom::guard::Guard;
use crate::engine::change::fence;
use crate::engine::load::{self, Loader};
use crate::engine::recovery::distrust;
use crate::engine::timer::PAUSE_RETRY;
use crate::engine::wait::{self, Visit};
use crate::engine::{Engine, gate, memory};
use crate::error::{Error, Result};
use crate::gate::{GateId, Refusal, Request};
use crate::host::{Context, Key, KeyName};
use crate::syntax::ReadOptions;
use crate::time::{Millis, NEVER};

#[derive(Clone, Copy)]
pub enum Caller<'a> {
    /// The id of its connection.
    Client(u64),
    /// A client that is to load although there is something to serve.
    Auditor(u64),
    Waiter(&'a Visit),
}

impl Caller<'_> {
    fn now(self, engine: &Engine) -> Millis {
        match self {
            Self::Client(_) | Self::Auditor(_) => engine.host.now(),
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
pub fn hit<'k>(
    engine: &Engine,
    key: &'k impl Key,
    options: &ReadOptions,
) -> Option<(Answer, &'k [u8])> {
    if !options.with_ttl && options.early == 0 {
        return store::fresh_value(engine, key).map(|value| (Status::Hit.answer(0), value));
    }
    let (value, left) = store::fresh_value_and_time(engine, key)?;
    (left >= options.early)
        .then_some((Status::Hit.answer(if left == NEVER { -1 } else { left }), value))
}

/// The rule of a read, for whatever is no [`hit`].
#[inline(never)]
pub fn look<'k>(
    engine: &Engine,
    name: KeyName,
    key: &'k impl Key,
    options: &ReadOptions,
    now: Millis,
) -> Result<Lookup<'k>> {
    Ok(match reading(engine, name, store::state(key, now)?, options, now) {
        reading @ Reading::Settled(answer) if reading.serves() => {
            Lookup::Answered(answer, value_of(key, answer))
        }
        reading => Lookup::WantsLoad(reading),
    })
}

/// Makes a caller of a connection's id.
type Role = fn(u64) -> Caller<'static>;

/// [`look`] for a client that has just arrived, which may be chosen for an audit.
#[inline(always)]
pub fn arrive<'k>(
    engine: &Engine,
    name: KeyName,
    key: &'k impl Key,
    options: &ReadOptions,
) -> Result<(Lookup<'k>, Role)> {
    Ok(match look(engine, name, key, options, engine.host.now())? {
        Lookup::Answered(answer, _) if choose::audits(engine, name, key, options.lag) => {
            (Lookup::WantsLoad(Reading::Lockable { served: Some(answer) }), Caller::Auditor)
        }
        lookup => (lookup, Caller::Client),
    })
}

fn reading(
    engine: &Engine,
    name: KeyName,
    mut state: State,
    options: &ReadOptions,
    now: Millis,
) -> Reading {
    if distrust::applies_to(engine, name) {
        state.content = Content::Nothing;
    }
    state.read(options.logical, options.early, now)
}

/// What a reader that takes no lock gets.
#[inline(always)]
pub fn peek<'k>(
    engine: &Engine,
    key: &'k impl Key,
    options: &ReadOptions,
) -> Result<(Answer, Option<&'k [u8]>)> {
    if let Some((answer, value)) = hit(engine, key, options) {
        return Ok((answer, Some(value)));
    }
    let now = engine.host.now();
    let answer = store::state(key, now)?.peek(now).unwrap_or(Status::Miss.answer(0));
    Ok((answer, value_of(key, answer)))
}

/// The value, if it stays fresh for longer than `margin`.
#[inline(always)]
pub fn fresh<'k>(engine: &Engine, key: &'k impl Key, margin: Millis) -> Result<Option<&'k [u8]>> {
    let value = match margin {
        0 => store::fresh_value(engine, key),
        _ => store::fresh_value_and_time(engine, key)
            .and_then(|(value, left)| (left > margin).then_some(value)),
    };
    if value.is_none() {
        store::entry(key)?;
    }
    Ok(value)
}

/// What `WITHVERSION` reports, if it is asked for.
#[inline(always)]
pub fn floor(engine: &Engine, key: &impl Key, options: &ReadOptions) -> Option<Version> {
    if options.with_version {
        key.native::<Entry>()?.state().at(engine.host.now()).floor_version()
    } else {
        None
    }
}

fn value_of(key: &impl Key, answer: Answer) -> Option<&[u8]> {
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
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    options: &ReadOptions,
    seen: Reading,
    guard: Option<Guard>,
    caller: Caller,
) -> Result<OwnedAnswer> {
    match (seen, guard) {
        (_, Some(guard)) if !seen.serves() && guard.rejects(engine, ctx)? => {
            return Ok(Status::Absent.answer(0).into());
        }
        (Reading::Settled(answer), None) => return Ok(answer.into()),
        _ => {}
    }
    if options.lag > 0 {
        fence::keep_history(engine);
    }
    let obstacle = obstacle(engine, ctx, name, caller);
    let (client, is_waiter) = match caller {
        Caller::Client(client) | Caller::Auditor(client) => (client, false),
        Caller::Waiter(visit) => (visit.client, true),
    };
    // Another module's code may have run since the first look, so the key is read again.
    let (key, now) = (ctx.write(name), caller.now(engine));
    let state = store::state(&key, now)?;
    let with_value =
        |answer| OwnedAnswer { value: value_of(&key, answer).map(Rc::from), ..answer.into() };
    let is_auditor = matches!(caller, Caller::Auditor(_)) && state.is_at_rest(now);
    let loader = Loader { client, is_waiter, is_auditor };
    let served = match reading(engine, name, state, options, now) {
        Reading::Settled(answer) if is_auditor => Some(answer),
        Reading::Settled(answer) => return Ok(with_value(answer)),
        Reading::Lockable { served } => served,
    };
    store::check_size(store::value(&key).unwrap_or_default())?;
    let lease = engine.settings.lease(options.lock_ttl);
    let refresh = served.is_some();
    let (new_token, began) = load::new_token(engine, now);
    let (locked, token) = state.lock(new_token, refresh, lease, now);
    let ask_gate = || {
        load::take_over(engine, state.round, now);
        let request =
            Request { batch: options.batch, refresh, lock_ttl: lease.ttl, ..Request::default() };
        load::grant(engine, name, (token, began), request, &state, loader).err()
    };
    let refusal = match obstacle {
        Some(obstacle) => Some(obstacle.map(OwnedAnswer::from)),
        None => ask_gate().map(|refusal| Ok(refusal.into())),
    };
    if let Some(refusal) = refusal {
        return served.map_or(refusal, |answer| Ok(with_value(answer)));
    }
    let answer = served.filter(|_| !is_auditor).unwrap_or(Status::Miss.answer(lease.ttl));
    let granted = with_value(Answer { token: Some(token), ..answer });
    store::put(engine, key, name, Change::keeping_value(locked, KeyspaceEvent::Lock))?
        .publish(engine, ctx, name);
    Ok(granted)
}

/// What keeps this caller from a lock even if it is free, apart from a gate.
fn obstacle(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    caller: Caller,
) -> Option<Result<Answer>> {
    match caller {
        Caller::Waiter(visit) => match visit.may_write() {
            Err(error) => return Some(Err(error)),
            Ok(false) if visit.timed_out => {
                let retry_in = gate::retry_in(engine, name.bytes()).max(PAUSE_RETRY);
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
        _ if wait::with_line(engine, name, |list, key| list.is_lock_owed(key)) => {
            return Some(Ok(Status::Busy.answer(1)));
        }
        _ => {}
    }
    memory::is_full(ctx).then(|| Err(Error::out_of_memory()))
}
