//! Reading a key, in two steps. [`look`] changes nothing and gives most answers, every hit among
//! them. [`lock`] is for a key that wants loading.

use std::rc::Rc;

use super::store::{self, Change, KeyspaceEvent};
use crate::cache::{Answer, Reading, Status, Token};
use crate::engine::filters::guard::Guard;
use crate::engine::timer::PAUSE_RETRY;
use crate::engine::waiters::{self, Visit};
use crate::engine::{loads, memory, settings};
use crate::error::{Error, Result};
use crate::host::{self, Ctx, Key, Str};
use crate::syntax::ReadOptions;
use crate::time::Millis;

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

#[inline(always)]
pub fn look<'k>(key: &'k Key, options: &ReadOptions, caller: Caller) -> Result<Lookup<'k>> {
    if !options.with_ttl
        && options.early == 0
        && let Some(value) = store::fresh_value(key)
    {
        return Ok(Lookup::Answered(Status::Hit.answer(0), Some(value)));
    }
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
pub fn peek<'k>(key: &'k Key, with_ttl: bool) -> Result<(Answer, Option<&'k [u8]>)> {
    if !with_ttl && let Some(value) = store::fresh_value(key) {
        return Ok((Status::Hit.answer(0), Some(value)));
    }
    let now = host::now();
    let answer = store::state(key, now)?.peek(now).unwrap_or(Status::Miss.answer(0));
    Ok((answer, value_of(key, answer)))
}

fn value_of<'k>(key: &'k Key, answer: Answer) -> Option<&'k [u8]> {
    if answer.status.has_value() { store::value(key) } else { None }
}

/// Goes on from [`Lookup::WantsLoad`]: asks the guard, and takes the lock if it can be had. The
/// value is a copy, as the key has to be closed before its change is published.
pub fn lock(
    ctx: &mut Ctx,
    name: &Str,
    options: &ReadOptions,
    seen: Reading,
    guard: Option<Guard>,
    caller: Caller,
) -> Result<(Answer, Option<Rc<[u8]>>)> {
    match (seen, guard) {
        (_, Some(guard)) if !seen.serves() && guard.rejects(ctx)? => {
            return Ok((Status::Absent.answer(0), None));
        }
        (Reading::Settled(answer), None) => return Ok((answer, None)),
        _ => {}
    }
    let obstacle = obstacle(ctx, name, caller);
    // Another module's code may have run since the first look, so the key is read again.
    let (key, now) = (ctx.write(name), caller.now());
    let state = store::state(&key, now)?;
    let with_value = |answer| (answer, value_of(&key, answer).map(Rc::from));
    let served = match state.read(options.logical, options.early, now) {
        Reading::Settled(answer) => return Ok(with_value(answer)),
        Reading::Lockable { served } => served,
    };
    store::check_size(store::value(&key).unwrap_or_default())?;
    let lease = settings::lease(options.lock_ttl);
    let (locked, token) = state.lock(Token::random(&mut rand::rng()), lease, now);
    let ask_gate = || loads::grant(name, state.round, token, lease.ttl).err();
    let refusal = obstacle.or_else(|| ask_gate().map(|wait| Ok(Status::Shed.answer(wait))));
    if let Some(refusal) = refusal {
        return served.map_or(refusal, Ok).map(with_value);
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
            Ok(false) => return Some(Ok(Status::Busy.answer(PAUSE_RETRY))),
            // Redis updates its OOM flag only when it runs a command, so a timer must check memory
            // itself.
            Ok(true) if ctx.flags().over_maxmemory() && !ctx.flags().evicts() => {
                return Some(Err(Error::out_of_memory()));
            }
            Ok(true) => {}
        },
        // The lock has only just come free, and is about to go to the oldest waiter.
        Caller::Client if waiters::has_readers(ctx.db(), name) => {
            return Some(Ok(Status::Busy.answer(1)));
        }
        Caller::Client => {}
    }
    memory::is_full(ctx).then(|| Err(Error::out_of_memory()))
}
