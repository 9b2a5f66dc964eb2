//! The reading commands.

use crate::cache::{Answer, Status, Version};
use crate::engine::entries::read::{self, Caller, Lookup, OwnedAnswer};
use crate::engine::entries::{store, wait};
use crate::engine::filters::guard::Guard;
use crate::engine::observe::families;
use crate::error::Result;
use crate::failpoint;
use crate::host::{Argv, Call, Prepared, Reply, Str};
use crate::syntax::duration::MARGIN;
use crate::syntax::{Args, Keyword, ReadKeyword, ReadOptions};
use crate::time::Millis;

pub static HIT: Prepared = Prepared::new(Status::Hit.name());

pub fn getlock(call: &mut Call, argv: Argv) -> Result {
    locking_read(call, argv, false)
}

pub fn logicalget(call: &mut Call, argv: Argv) -> Result {
    locking_read(call, argv, true)
}

#[inline(always)]
fn locking_read(call: &mut Call, argv: Argv, logical: bool) -> Result {
    // What a client with no `FRESH` sends for every hit is compiled on its own, with nothing to parse.
    if let [_, name, option] = argv
        && option.bytes() == ReadKeyword::WithTtl.name().as_bytes()
    {
        let options = ReadOptions { logical, with_ttl: true, ..ReadOptions::default() };
        return read_or_lock(call, name, &options, None);
    }
    let options = ReadOptions::parse(&argv[2..], ReadOptions::GETLOCK)?;
    read_or_lock(call, argv[1], &ReadOptions { logical, ..options }, None)
}

pub fn bloomget(call: &mut Call, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[4..], ReadKeyword::ALL)?;
    read_or_lock(call, argv[1], &options, Some(Guard { filter: argv[2], item: argv[3] }))
}

pub fn mgetlock(call: &mut Call, argv: Argv) -> Result {
    let options = &ReadOptions::default();
    if call.may_get_pushes() {
        return gather(call.reply(), argv, |name| read_or_lock_copy(call, name, options));
    }
    each_key(call.reply(), argv, |name| read_or_lock(call, name, options, None))
}

pub fn get(call: &mut Call, argv: Argv) -> Result {
    peek(call, argv[1], &ReadOptions::parse_keywords(&argv[2..], ReadOptions::GET)?)
}

pub fn mget(call: &mut Call, argv: Argv) -> Result {
    let options = &ReadOptions::default();
    if call.may_get_pushes() {
        return gather(call.reply(), argv, |name| read::peek(&call.read(name), options).map(copy));
    }
    each_key(call.reply(), argv, |name| peek(call, name, options))
}

/// A nil counts as nothing, because a locking read follows it.
pub fn fresh(call: &mut Call, argv: Argv) -> Result {
    let margin = if argv.len() > 2 { margin(&argv[2..])? } else { 0 };
    let (out, key) = (call.reply(), call.read(argv[1]));
    let value = read::fresh(&key, margin)?;
    if value.is_some() {
        families::answered(argv[1].bytes(), Status::Hit);
    }
    out.bytes_or_nil(value);
    Ok(())
}

/// A key of another type is nil, as in `MGET`. The locking read that follows reports it.
pub fn mfresh(call: &mut Call, argv: Argv) -> Result {
    let (out, names) = (call.reply(), &argv[1..]);
    let send = |name: &Str, value: Option<&[u8]>| {
        if value.is_some() {
            families::answered(name.bytes(), Status::Hit);
        }
        out.bytes_or_nil(value);
    };
    if call.may_get_pushes() {
        let copy = |name: &&Str| store::fresh_value(&call.read(name)).map(<[u8]>::to_vec);
        let values: Vec<_> = names.iter().map(copy).collect();
        out.array(names.len());
        names.iter().zip(values).for_each(|(name, value)| send(name, value.as_deref()));
    } else {
        out.array(names.len());
        names.iter().for_each(|name| send(name, store::fresh_value(&call.read(name))));
    }
    Ok(())
}

fn margin(args: Argv) -> Result<Millis> {
    let mut args = Args::new(args);
    let margin = args.duration(&MARGIN)?;
    args.finish().and(Ok(margin))
}

/// What `GET` becomes under `cache.plain-get`.
pub fn value(call: &mut Call, argv: Argv) -> Result {
    let (out, key) = (call.reply(), call.read(argv[1]));
    out.bytes_or_nil(read::fresh(&key, 0)?);
    Ok(())
}

#[inline(always)]
fn read_or_lock(
    call: &mut Call,
    name: &Str,
    options: &ReadOptions,
    guard: Option<Guard>,
) -> Result {
    let (out, key) = (call.reply(), call.read(name));
    let floor = read::floor(&key, options);
    if let Some((answer, value)) = read::hit(&key, options) {
        return send(out, name, answer, Some(value), floor, options);
    }
    // With a copy for what follows, a hit can keep its options in registers.
    let options = &{ *options };
    let seen = match read::look(&key, options, Caller::Client)? {
        Lookup::Answered(answer, value) => return send(out, name, answer, value, floor, options),
        Lookup::WantsLoad(seen) => seen,
    };
    drop(key);
    let outcome = read::lock(call, name, options, seen, guard, Caller::Client)?;
    if wait::park(call, name, options, &outcome) {
        return Ok(());
    }
    send(out, name, outcome.answer, outcome.value.as_deref(), floor, options)
}

#[inline(always)]
fn peek(call: &mut Call, name: &Str, options: &ReadOptions) -> Result {
    let (out, key) = (call.reply(), call.read(name));
    let (answer, value) = read::peek(&key, options)?;
    send(out, name, answer, value, read::floor(&key, options), options)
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

/// As [`each_key`], but has all the answers before it begins the reply.
#[cold]
fn gather(out: Reply, argv: Argv, answer: impl FnMut(&Str) -> Result<OwnedAnswer>) -> Result {
    let outcomes: Vec<_> = argv[1..].iter().copied().map(answer).collect();
    out.array(outcomes.len());
    for (name, outcome) in argv[1..].iter().zip(outcomes) {
        match outcome {
            Ok(it) => {
                send(out, name, it.answer, it.value.as_deref(), None, &ReadOptions::default())?
            }
            Err(error) => out.error(&error),
        }
    }
    Ok(())
}

fn read_or_lock_copy(call: &mut Call, name: &Str, options: &ReadOptions) -> Result<OwnedAnswer> {
    let seen = match read::look(&call.read(name), options, Caller::Client)? {
        Lookup::Answered(answer, value) => return Ok(copy((answer, value))),
        Lookup::WantsLoad(seen) => seen,
    };
    read::lock(call, name, options, seen, None, Caller::Client)
}

fn copy((answer, value): (Answer, Option<&[u8]>)) -> OwnedAnswer {
    OwnedAnswer { value: value.map(Into::into), ..answer.into() }
}

#[inline(always)]
fn send(
    out: Reply,
    name: &Str,
    answer: Answer,
    value: Option<&[u8]>,
    floor: Option<Version>,
    options: &ReadOptions,
) -> Result {
    families::answered(name.bytes(), answer.status);
    out.array(3 + usize::from(options.with_ttl) + usize::from(options.with_version));
    match answer.status {
        Status::Hit => out.prepared(&HIT),
        status => out.bytes(status.name().as_bytes()),
    }
    failpoint::panic_at("reply");
    out.bytes_or_nil(value);
    match answer.token {
        Some(token) => out.bytes(&token.text()),
        None => out.nil(),
    }
    if options.with_ttl {
        out.int(answer.ttl);
    }
    if options.with_version {
        // As text, because some clients would round a large integer.
        out.bytes_or_nil(floor.map(|floor| floor.to_string()).as_deref().map(str::as_bytes));
    }
    Ok(())
}
