//! `CACHE.WB.SET` and `CACHE.WB.INCRBY`. Both keys are checked before either is changed.

use std::time::UNIX_EPOCH;

use super::native::{Operation, Stored};
use crate::cache::Content;
use crate::commands::stats;
use crate::commands::store::{self, Change, Happening};
use crate::error::{Error, Quoted, Result};
use crate::host::{self, Argv, Ctx, Global, OwnedStr, Str, Word};
use crate::time::NEVER;

pub fn set(ctx: &mut Ctx, argv: Argv) -> Result {
    let (queue, name) = (argv[1], argv[2]);
    check(ctx, queue, name)?;
    write(ctx, queue, name, argv[3])?;
    ctx.reply().simple(c"OK");
    Ok(())
}

pub fn incrby(ctx: &mut Ctx, argv: Argv) -> Result {
    let (queue, name, typed) = (argv[1], argv[2], argv[3].bytes());
    let increment: i64 =
        str::from_utf8(typed).ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
            Error::new(format!(
                "ERR invalid increment {}: expected a 64-bit integer",
                Quoted(typed)
            ))
        })?;
    check(ctx, queue, name)?;
    // The pending value comes first: the key may have been deleted, or refilled from the database.
    let pending = ctx
        .write(queue)
        .native::<Stored>()
        .and_then(|queue| Some(integer(&queue.get(name.bytes())?.value)));
    let Some(current) = pending.or_else(|| store::fresh_value(&ctx.write(name)).map(integer))
    else {
        ctx.reply().nil();
        return Ok(());
    };
    let sum = current?
        .checked_add(increment)
        .ok_or_else(|| Error::new("ERR increment or decrement would overflow"))?;
    write(ctx, queue, name, &OwnedStr::from_integer(sum))?;
    ctx.reply().int(sum);
    Ok(())
}

/// As strict as `INCRBY`.
fn integer(value: &[u8]) -> Result<i64> {
    let number = (value.len() <= 20).then(|| OwnedStr::new(value).integer()).flatten();
    number.ok_or_else(|| Error::new("ERR value is not an integer or out of range"))
}

/// Whether the eviction policy is one of `allkeys-*`, if that is known. Asking the server is slow.
static EVICTS_ANY_KEY: Global<Option<bool>> = Global::new(None);

pub fn forget_policy() {
    EVICTS_ANY_KEY.with(Option::take);
}

fn evicts_any_key(ctx: &Ctx) -> bool {
    EVICTS_ANY_KEY.with(|known| *known.get_or_insert_with(|| host::evicts_any_key(ctx)))
}

fn check(ctx: &mut Ctx, queue: &Str, name: &Str) -> Result {
    if queue.bytes() == name.bytes() {
        return Err(Error::new("ERR queue and key must be different keys"));
    }
    if ctx.flags().evicts() && evicts_any_key(ctx) {
        return Err(Error::new(
            "ERR maxmemory-policy allkeys-* could evict unflushed writes: use volatile-* or noeviction",
        ));
    }
    ctx.write(queue).expect::<Stored>()?;
    store::entry(&ctx.write(name)).map(drop)
}

fn write(ctx: &mut Ctx, queue: &Str, name: &Str, value: &Str) -> Result {
    let micros = UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
    let sequence = Stored::open_or_create(&mut ctx.write(queue))?.change(|queue| {
        let sequence = queue.next_sequence(micros);
        queue.write(name.bytes(), value.bytes(), sequence).then_some(sequence)
    });
    let sequence = sequence.ok_or_else(|| Error::new("ERR the queue has run out of sequences"))?;
    Operation::Write.announce(ctx, queue, [Word::Str(name), Word::Str(value), Word::Int(sequence)]);
    stats::WB_WRITES.add(1);
    let dirty = Change {
        state: Content::plain(NEVER).into(),
        value: Some(value),
        happening: Happening::Set,
    };
    store::update(ctx, name, |_| Ok(Some(dirty))).map(drop)
}
