//! The write-behind commands.

use crate::engine::Engine;
use crate::engine::queue::{claim, oversized_ack, write};
use crate::engine::wait::{self, Attempt, Job};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argument, Call, Reply};
use crate::queue::MAX_CLAIM_KEYS;
use crate::syntax::ClaimOptions;
use crate::syntax::duration;

pub fn set(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    write::set(engine, call, call.key(&argv[1]), call.key(&argv[2]), Some(argv[3].text()))?;
    call.reply().simple(c"OK");
    Ok(())
}

pub fn del(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    write::set(engine, call, call.key(&argv[1]), call.key(&argv[2]), None)?;
    call.reply().simple(c"OK");
    Ok(())
}

pub fn incrby(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let typed = argv[3].bytes();
    let increment = str::from_utf8(typed).ok().and_then(|text| text.trim().parse().ok());
    let increment = increment.ok_or_else(|| {
        Error::new(format!("ERR invalid increment {}: expected a 64-bit integer", Quoted(typed)))
    })?;
    match write::increment(engine, call, call.key(&argv[1]), call.key(&argv[2]), increment)? {
        Some(sum) => call.reply().int(sum),
        None => call.reply().nil(),
    }
    Ok(())
}

pub fn claim(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (options, now) = (ClaimOptions::parse(&argv[2..])?, engine.host.now());
    match claim::claim(engine, call, call.key(&argv[1]), &options, true, now)? {
        Attempt::Done(reply) => reply.send(&call.reply()),
        Attempt::Wait { until, .. } => {
            if !wait::park(
                engine,
                call,
                call.key(&argv[1]),
                Job::Claim(options),
                options.wait,
                until - now,
            ) {
                call.reply().array(0);
            }
        }
    }
    Ok(())
}

pub fn ack(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let ttl = duration::ttl(argv[2].bytes())?;
    let (pairs, []) = argv[3..].as_chunks::<2>() else {
        return Err(Error::new("ERR each key needs a sequence"));
    };
    if pairs.len() > MAX_CLAIM_KEYS {
        return Err(oversized_ack());
    }
    let mut writes = Vec::with_capacity(pairs.len());
    for [name, sequence] in pairs {
        writes.push((call.key(name), duration::count("sequence", sequence.bytes())?.cast_signed()));
    }
    let clean = claim::ack(engine, call, call.key(&argv[1]), ttl, &writes)?;
    call.reply().int(clean as i64);
    Ok(())
}
