//! The reading commands.

use crate::cache::{Answer, Status};
use crate::engine::entries::read::{self, Caller, Lookup};
use crate::engine::entries::store;
use crate::engine::filters::guard::Guard;
use crate::engine::{stats, waiters};
use crate::error::Result;
use crate::failpoint;
use crate::host::{Argv, Call, Reply, Str};
use crate::syntax::{ReadKeyword, ReadOptions};

pub fn getlock(call: &mut Call, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[2..], ReadOptions::GETLOCK)?;
    read_or_lock(call, argv[1], &options, None)
}

pub fn logicalget(call: &mut Call, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[2..], ReadOptions::GETLOCK)?;
    read_or_lock(call, argv[1], &ReadOptions { logical: true, ..options }, None)
}

pub fn bloomget(call: &mut Call, argv: Argv) -> Result {
    let options = ReadOptions::parse(&argv[4..], ReadKeyword::ALL)?;
    read_or_lock(call, argv[1], &options, Some(Guard { filter: argv[2], item: argv[3] }))
}

pub fn mgetlock(call: &mut Call, argv: Argv) -> Result {
    each_key(call.reply(), argv, |name| read_or_lock(call, name, &ReadOptions::default(), None))
}

pub fn get(call: &mut Call, argv: Argv) -> Result {
    peek(call, argv[1], &ReadOptions::parse_keywords(&argv[2..], ReadOptions::GET)?)
}

pub fn mget(call: &mut Call, argv: Argv) -> Result {
    each_key(call.reply(), argv, |name| peek(call, name, &ReadOptions::default()))
}

/// What `GET` becomes under `cache.plain-get`.
pub fn value(call: &mut Call, argv: Argv) -> Result {
    let (out, key) = (call.reply(), call.read(argv[1]));
    store::entry(&key)?;
    out.bytes_or_nil(store::fresh_value(&key));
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
    let seen = match read::look(&key, options, Caller::Client)? {
        Lookup::Answered(answer, value) => return send(out, answer, value, options),
        Lookup::WantsLoad(seen) => seen,
    };
    drop(key);
    let (answer, value) = read::lock(call, name, options, seen, guard, Caller::Client)?;
    if answer.status == Status::Busy
        && waiters::park(call, name, *options, options.wait, answer.ttl)
    {
        return Ok(());
    }
    send(out, answer, value.as_deref(), options)
}

#[inline(always)]
fn peek(call: &mut Call, name: &Str, options: &ReadOptions) -> Result {
    let (out, key) = (call.reply(), call.read(name));
    let (answer, value) = read::peek(&key, options.with_ttl)?;
    send(out, answer, value, options)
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

#[inline(always)]
fn send(out: Reply, answer: Answer, value: Option<&[u8]>, options: &ReadOptions) -> Result {
    stats::answered(answer.status);
    out.array(3 + usize::from(options.with_ttl));
    out.bytes(answer.status.name().as_bytes());
    failpoint::panic_at("reply");
    out.bytes_or_nil(value);
    match answer.token {
        Some(token) => out.bytes(&token.text()),
        None => out.nil(),
    }
    if options.with_ttl {
        out.int(answer.ttl);
    }
    Ok(())
}
