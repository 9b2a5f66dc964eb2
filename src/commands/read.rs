//! The reading commands. An answer without a token opens its key once, for reading, and changes
//! nothing.

use super::background::PAUSE_RETRY;
use super::store::{self, Change, Happening};
use super::waiting::{self, Attempt, Job, Turn};
use super::{gates, settings, stats};
use crate::cache::{Answer, Lane, Reading, State, Status, Token};
use crate::error::{Error, Result};
use crate::host::{self, Argv, Ctx, Key, Reply, Str, Value};
use crate::syntax::{Args, ReadOptions};
use crate::time::Millis;

pub fn getlock(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[2..], ReadOptions::KEYWORDS)?;
    answer_or_park(ctx, argv, &options, unguarded)
}

pub fn logicalget(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[2..], ReadOptions::KEYWORDS)?;
    answer_or_park(ctx, argv, &ReadOptions { logical: true, ..options }, unguarded)
}

pub fn mgetlock(ctx: &mut Ctx, argv: Argv) -> Result {
    let out = ctx.reply();
    each_key(out, argv, |name| {
        let send = |answer, value: Option<&[u8]>| send(out, answer, value, false);
        read(ctx, name, &ReadOptions::default(), Caller::Client, unguarded, send).map(drop)
    })
}

pub fn get(ctx: &mut Ctx, argv: Argv) -> Result {
    let mut args = Args::new(&argv[2..]);
    let mut with_ttl = false;
    while args.keyword(&["WITHTTL"])?.is_some() {
        with_ttl = true;
    }
    look(ctx, argv[1], with_ttl)
}

pub fn mget(ctx: &mut Ctx, argv: Argv) -> Result {
    each_key(ctx.reply(), argv, |name| look(ctx, name, false))
}

/// What `GET` becomes under `cache.plain-get`.
pub fn value(ctx: &mut Ctx, argv: Argv) -> Result {
    let key = ctx.read(argv[1]);
    store::entry(&key)?;
    ctx.reply().bytes_or_nil(store::fresh_value(&key));
    Ok(())
}

/// In a batch, a key's error is that key's element.
#[inline(always)]
fn each_key(out: Reply, argv: Argv, mut answer: impl FnMut(&Str) -> Result) -> Result {
    out.array(argv.len() - 1);
    for name in &argv[1..] {
        if let Err(error) = answer(name) {
            out.error(&error);
        }
    }
    Ok(())
}

fn look(ctx: &Ctx, name: &Str, with_ttl: bool) -> Result {
    let key = ctx.read(name);
    if !with_ttl && let Some(value) = store::fresh_value(&key) {
        send(ctx.reply(), Status::Hit.answer(0), Some(value), false);
        return Ok(());
    }
    let now = host::now();
    let answer = store::state(&key, now)?.peek(now).unwrap_or(Status::Miss.answer(0));
    send(ctx.reply(), answer, value_of(&key, answer), with_ttl);
    Ok(())
}

fn value_of<'k>(key: &'k Key, answer: Answer) -> Option<&'k [u8]> {
    if answer.status.has_value() { store::value(key) } else { None }
}

#[inline(always)]
fn send(out: Reply, answer: Answer, value: Option<&[u8]>, with_ttl: bool) {
    stats::answered(answer.status);
    out.array(3 + usize::from(with_ttl));
    out.bytes(answer.status.name().as_bytes());
    out.bytes_or_nil(value);
    match answer.token {
        Some(token) => out.bytes(&token.text()),
        None => out.nil(),
    }
    if with_ttl {
        out.int(answer.ttl);
    }
}

fn unguarded(_: &Ctx) -> Result<bool> {
    Ok(false)
}

/// Reads `argv[1]` for a client. When there is nothing to serve, `known_absent` is asked first.
#[inline(always)]
pub fn answer_or_park(
    ctx: &mut Ctx,
    argv: Argv,
    options: &ReadOptions,
    known_absent: impl Fn(&Ctx) -> Result<bool>,
) -> Result {
    let out = ctx.reply();
    let send = |answer, value: Option<&[u8]>| send(out, answer, value, options.with_ttl);
    if let Some(until) = read(ctx, argv[1], options, Caller::Client, known_absent, send)? {
        waiting::park(ctx, argv, *options, options.wait, until);
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Caller<'a> {
    Client,
    Waiter(&'a Turn),
}

/// Hands an answer to `deliver`, or returns the time until which the caller should wait.
#[inline(always)]
fn read(
    ctx: &mut Ctx,
    name: &Str,
    options: &ReadOptions,
    caller: Caller,
    known_absent: impl Fn(&Ctx) -> Result<bool>,
    deliver: impl FnOnce(Answer, Option<&[u8]>),
) -> Result<Option<Millis>> {
    let key = ctx.read(name);
    if !options.with_ttl
        && options.early == 0
        && let Some(value) = store::fresh_value(&key)
    {
        deliver(Status::Hit.answer(0), Some(value));
        return Ok(None);
    }
    match decide(ctx, name, &key, options, caller, &known_absent)? {
        Decision::Wait(until) => return Ok(Some(until)),
        Decision::Answer(answer) => deliver(answer, value_of(&key, answer)),
        Decision::Grant(answer, locked) => {
            deliver(answer, value_of(&key, answer));
            drop(key);
            store_lock(ctx, name, locked);
        }
    }
    Ok(None)
}

enum Decision {
    Answer(Answer),
    Grant(Answer, State),
    Wait(Millis),
}

#[inline(never)]
fn decide(
    ctx: &Ctx,
    name: &Str,
    key: &Key,
    options: &ReadOptions,
    caller: Caller,
    known_absent: &dyn Fn(&Ctx) -> Result<bool>,
) -> Result<Decision> {
    let now = match caller {
        Caller::Client => host::now(),
        Caller::Waiter(turn) => turn.now,
    };
    let state = store::state(key, now)?;
    let reading = state.read(options.logical, options.early, now);
    if !reading.serves() && known_absent(ctx)? {
        return Ok(Decision::Answer(Status::Absent.answer(0)));
    }
    let answer = match reading {
        Reading::Settled(answer) => answer,
        Reading::Lockable { served } => {
            store::check_size(store::value(key).unwrap_or_default())?;
            state.round.into_iter().for_each(gates::ran_out);
            let lease = settings::lease(options.lock_ttl);
            let (locked, token) = state.lock(Token::random(&mut rand::rng()), lease, now);
            match (obstacle(ctx, name, caller, token, lease.ttl), served) {
                (Ok(None), _) => {
                    let answer = served.unwrap_or(Status::Miss.answer(lease.ttl));
                    return Ok(Decision::Grant(Answer { token: Some(token), ..answer }, locked));
                }
                (_, Some(answer)) | (Ok(Some(answer)), None) => answer,
                (Err(error), None) => return Err(error),
            }
        }
    };
    let waits = answer.status == Status::Busy
        && match caller {
            Caller::Client => options.wait > 0 && ctx.flags().may_block(),
            Caller::Waiter(turn) => !turn.last,
        };
    Ok(if waits { Decision::Wait(now + answer.ttl) } else { Decision::Answer(answer) })
}

/// Why a free lock cannot be granted to this caller. Every way of getting a lock passes here.
fn obstacle(
    ctx: &Ctx,
    name: &Str,
    caller: Caller,
    token: Token,
    lock_ttl: Millis,
) -> Result<Option<Answer>> {
    match caller {
        Caller::Waiter(turn) if !turn.may_write()? => {
            return Ok(Some(Status::Busy.answer(PAUSE_RETRY)));
        }
        // The server's verdict on memory is that of its last command, which a timer cannot renew.
        Caller::Waiter(_) if ctx.flags().over_maxmemory() && !ctx.flags().evicts() => {
            return Err(Error::out_of_memory());
        }
        // The lock has only just come free, and is about to go to the oldest waiter.
        Caller::Client if waiting::has_readers(ctx.db(), name) => {
            return Ok(Some(Status::Busy.answer(1)));
        }
        _ => {}
    }
    if ctx.out_of_memory() {
        return Err(Error::out_of_memory());
    }
    Ok(gates::admit(name, token, lock_ttl).map(|wait| Status::Shed.answer(wait)))
}

#[inline(never)]
fn store_lock(ctx: &mut Ctx, name: &Str, locked: State) {
    stats::LOCKS_GRANTED.add(1);
    let stored =
        store::update(ctx, name, |_| Ok(Some(Change::keeping_value(locked, Happening::Lock))));
    stored.expect("the key's type and size were checked");
}

impl Job for ReadOptions {
    fn lane(&self) -> Lane {
        if self.logical { Lane::Logical } else { Lane::Fresh }
    }

    fn attempt(&self, ctx: &mut Ctx, name: &Str, turn: &Turn) -> Result<Attempt> {
        let mut done = None;
        let keep = |answer: Answer, value: Option<&[u8]>| {
            stats::answered(answer.status);
            let mut reply = vec![
                answer.status.name().into(),
                value.map_or(Value::Nil, |value| turn.share(value)),
                answer.token.map_or(Value::Nil, |token| token.text()[..].into()),
            ];
            reply.extend(self.with_ttl.then_some(Value::Int(answer.ttl)));
            done = Some(Attempt::Done { reply: Value::Array(reply), lock: answer.token });
        };
        let until = read(ctx, name, self, Caller::Waiter(turn), unguarded, keep)?;
        Ok(done.or(until.map(Attempt::WaitUntil)).expect("an answer or a wait"))
    }
}
