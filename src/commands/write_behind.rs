//! The write-behind commands.

use crate::engine::queues::{claim, oversized_ack, write};
use crate::engine::waiters::{self, Attempt};
use crate::error::{Error, Quoted, Result};
use crate::host::{self, Argv, Call, Str};
use crate::queue::MAX_CLAIM_KEYS;
use crate::syntax::ClaimOptions;
use crate::syntax::duration::{self, TTL};

pub fn set(call: &mut Call, argv: Argv) -> Result {
    write::set(call, argv[1], argv[2], Some(argv[3]))?;
    call.reply().simple(c"OK");
    Ok(())
}

pub fn del(call: &mut Call, argv: Argv) -> Result {
    write::set(call, argv[1], argv[2], None)?;
    call.reply().simple(c"OK");
    Ok(())
}

pub fn incrby(call: &mut Call, argv: Argv) -> Result {
    let typed = argv[3].bytes();
    let increment = str::from_utf8(typed).ok().and_then(|text| text.trim().parse().ok());
    let increment = increment.ok_or_else(|| {
        Error::new(format!("ERR invalid increment {}: expected a 64-bit integer", Quoted(typed)))
    })?;
    match write::increment(call, argv[1], argv[2], increment)? {
        Some(sum) => call.reply().int(sum),
        None => call.reply().nil(),
    }
    Ok(())
}

pub fn claim(call: &mut Call, argv: Argv) -> Result {
    let (options, now) = (ClaimOptions::parse(&argv[2..])?, host::now());
    match claim::claim(call, argv[1], &options, true, now)? {
        Attempt::Done { reply, .. } => call.reply().value(&reply),
        Attempt::WaitUntil(until) => {
            if !waiters::park(call, argv[1], options, options.wait, until - now) {
                call.reply().array(0);
            }
        }
    }
    Ok(())
}

pub fn ack(call: &mut Call, argv: Argv) -> Result {
    let ttl = TTL.parse(argv[2].bytes())?;
    let (pairs, []) = argv[3..].as_chunks::<2>() else {
        return Err(Error::new("ERR each key needs a sequence"));
    };
    if pairs.len() > MAX_CLAIM_KEYS {
        return Err(oversized_ack());
    }
    let mut writes: Vec<(&Str, _)> = Vec::with_capacity(pairs.len());
    for [name, sequence] in pairs {
        writes.push((name, duration::count("sequence", sequence.bytes())?.cast_signed()));
    }
    let clean = claim::ack(call, argv[1], ttl, &writes)?;
    call.reply().int(clean as i64);
    Ok(())
}
