//! The reading commands.

use crate::cache::{Answer, Status, Version};
use crate::engine::Engine;
use crate::engine::audit::choose;
use crate::engine::bloom::guard::Guard;
use crate::engine::cache::read::{self, Lookup, OwnedAnswer};
use crate::engine::cache::{reply, store, wait};
use crate::engine::observe::families;
use crate::engine::recovery::distrust;
use crate::error::Result;
use crate::host::{Argument, Call, Key, KeyName, Reply};
use crate::syntax::duration::MARGIN;
use crate::syntax::{Args, Keyword, ReadKeyword, ReadOptions};
use crate::time::Millis;

pub fn getlock(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    locking_read(engine, call, argv, false)
}

pub fn logicalget(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    locking_read(engine, call, argv, true)
}

#[inline(always)]
fn locking_read(
    engine: &Engine,
    call: &mut impl Call,
    argv: &[impl Argument],
    logical: bool,
) -> Result {
    // The two forms that clients send for most hits are compiled on their own, with nothing to parse.
    let plain = ReadOptions { logical, ..ReadOptions::default() };
    match argv {
        [_, name] => return read_or_lock(engine, call, call.key(name), &plain, None),
        [_, name, option] if option.bytes() == ReadKeyword::WithTtl.name().as_bytes() => {
            let options = ReadOptions { with_ttl: true, ..plain };
            return read_or_lock(engine, call, call.key(name), &options, None);
        }
        _ => {}
    }
    let options = ReadOptions::parse(&argv[2..], ReadOptions::GETLOCK)?;
    read_or_lock(engine, call, call.key(&argv[1]), &ReadOptions { logical, ..options }, None)
}

pub fn bloomget(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let options = ReadOptions::parse(&argv[4..], ReadKeyword::ALL)?;
    read_or_lock(
        engine,
        call,
        call.key(&argv[1]),
        &options,
        Some(Guard { filter: call.key(&argv[2]), item: argv[3].bytes() }),
    )
}

pub fn mgetlock(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let options = &ReadOptions::default();
    if call.may_get_pushes() {
        return gather(engine, call, argv, |call, name| {
            read_or_lock_copy(engine, call, name, options)
        });
    }
    each_key(call, argv, |call, name| read_or_lock(engine, call, name, options, None))
}

pub fn get(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    peek(
        engine,
        call,
        call.key(&argv[1]),
        &ReadOptions::parse_keywords(&argv[2..], ReadOptions::GET)?,
    )
}

pub fn mget(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let options = &ReadOptions::default();
    if call.may_get_pushes() {
        return gather(engine, call, argv, |call, name| {
            read::peek(engine, &call.read(name), options).map(copy)
        });
    }
    each_key(call, argv, |call, name| peek(engine, call, name, options))
}

/// A nil counts as nothing, because a locking read follows it.
pub fn fresh(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let margin = if argv.len() > 2 { margin(&argv[2..])? } else { 0 };
    let (out, name) = (call.reply(), call.key(&argv[1]));
    let key = call.read(name);
    let value = read::fresh(engine, &key, margin)?.filter(|_| may_serve(engine, name, &key));
    if value.is_some() {
        families::answered(engine, name, Status::Hit);
    }
    out.bytes_or_nil(value);
    Ok(())
}

/// A key of another type is nil, as in `MGET`. The locking read that follows reports it.
pub fn mfresh(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let send = |out: &dyn Reply, name: KeyName, value: Option<&[u8]>| {
        if value.is_some() {
            families::answered(engine, name, Status::Hit);
        }
        out.bytes_or_nil(value);
        Ok(())
    };
    if call.may_get_pushes() {
        let copy = |name| {
            let name = call.key(name);
            served(engine, name, &call.read(name)).map(<[u8]>::to_vec)
        };
        let mut values = argv[1..].iter().map(copy).collect::<Vec<_>>().into_iter();
        return each_key(call, argv, |call, name| {
            send(&call.reply(), name, values.next().flatten().as_deref())
        });
    }
    each_key(call, argv, |call, name| {
        send(&call.reply(), name, served(engine, name, &call.read(name)))
    })
}

#[inline(always)]
fn served<'k>(engine: &Engine, name: KeyName, key: &'k impl Key) -> Option<&'k [u8]> {
    store::fresh_value(engine, key).filter(|_| may_serve(engine, name, key))
}

#[inline(always)]
fn may_serve(engine: &Engine, name: KeyName, key: &impl Key) -> bool {
    !distrust::applies_to(engine, name) && !choose::withholds(engine, name, key)
}

fn margin(args: &[impl Argument]) -> Result<Millis> {
    let mut args = Args::new(args);
    let margin = args.duration(&MARGIN)?;
    args.finish().and(Ok(margin))
}

/// What `GET` becomes under `cache.plain-get`.
pub fn value(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (out, key) = (call.reply(), call.read(call.key(&argv[1])));
    out.bytes_or_nil(read::fresh(engine, &key, 0)?);
    Ok(())
}

#[inline(always)]
fn read_or_lock(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    options: &ReadOptions,
    guard: Option<Guard>,
) -> Result {
    let (out, key) = (call.reply(), call.read(name));
    let floor = read::floor(engine, &key, options);
    if let Some((answer, value)) = read::hit(engine, &key, options)
        && !distrust::applies_to(engine, name)
        && !engine.audit.is_on()
    {
        return send(engine, out, name, answer, Some(value), floor, options);
    }
    // With a copy for what follows, a hit can keep its options in registers.
    let options = &{ *options };
    let (seen, caller) = match read::arrive(engine, name, &key, options)? {
        (Lookup::Answered(answer, value), _) => {
            return send(engine, out, name, answer, value, floor, options);
        }
        (Lookup::WantsLoad(seen), caller) => (seen, caller),
    };
    drop(key);
    let outcome = read::lock(engine, call, name, options, seen, guard, caller(call.client_id()))?;
    if wait::park(engine, call, name, options, &outcome) {
        return Ok(());
    }
    send(engine, out, name, outcome.answer, outcome.value.as_deref(), floor, options)
}

#[inline(always)]
fn peek(engine: &Engine, call: &mut impl Call, name: KeyName, options: &ReadOptions) -> Result {
    let (out, key) = (call.reply(), call.read(name));
    let (answer, value) = read::peek(engine, &key, options)?;
    send(engine, out, name, answer, value, read::floor(engine, &key, options), options)
}

/// In a batch, a key's error is that key's element.
#[inline(always)]
fn each_key<C: Call>(
    call: &mut C,
    argv: &[impl Argument],
    mut answer: impl FnMut(&mut C, KeyName) -> Result,
) -> Result {
    call.reply().array(argv.len() - 1);
    for name in &argv[1..] {
        if let Err(error) = answer(call, call.key(name)) {
            call.reply().error(&error);
        }
    }
    Ok(())
}

/// As [`each_key`], but has all the answers before it begins the reply.
#[cold]
fn gather<C: Call>(
    engine: &Engine,
    call: &mut C,
    argv: &[impl Argument],
    mut answer: impl FnMut(&mut C, KeyName) -> Result<OwnedAnswer>,
) -> Result {
    let outcomes: Vec<_> = argv[1..].iter().map(|name| answer(call, call.key(name))).collect();
    let (mut outcomes, options) = (outcomes.into_iter(), &ReadOptions::default());
    each_key(call, argv, |call, name| {
        let it = outcomes.next().expect("one for each key")?;
        send(engine, call.reply(), name, it.answer, it.value.as_deref(), None, options)
    })
}

fn read_or_lock_copy(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    options: &ReadOptions,
) -> Result<OwnedAnswer> {
    let (seen, caller) = match read::arrive(engine, name, &call.read(name), options)? {
        (Lookup::Answered(answer, value), _) => return Ok(copy((answer, value))),
        (Lookup::WantsLoad(seen), caller) => (seen, caller),
    };
    read::lock(engine, call, name, options, seen, None, caller(call.client_id()))
}

fn copy((answer, value): (Answer, Option<&[u8]>)) -> OwnedAnswer {
    OwnedAnswer { value: value.map(Into::into), ..answer.into() }
}

#[inline(always)]
fn send(
    engine: &Engine,
    out: impl Reply,
    name: KeyName,
    answer: Answer,
    value: Option<&[u8]>,
    floor: Option<Version>,
    options: &ReadOptions,
) -> Result {
    families::answered(engine, name, answer.status);
    reply::send(&out, answer, value, floor, options);
    Ok(())
}
