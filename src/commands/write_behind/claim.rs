//! `CACHE.WB.CLAIM` and `CACHE.WB.ACK`. Both run when memory is full, being the way out.

use super::native::{Operation, Stored};
use crate::cache::{Lane, State};
use crate::commands::background::PAUSE_RETRY;
use crate::commands::store::{self, Change, Happening};
use crate::commands::waiting::{self, Attempt, Job, Turn};
use crate::commands::{settings, stats, write};
use crate::error::{Error, Result};
use crate::host::{self, Argv, Class, Ctx, Str, Value, Word};
use crate::queue::{Ack, Sequence};
use crate::syntax::ClaimOptions;
use crate::syntax::duration::{self, TTL};
use crate::time::{Millis, NEVER};

pub fn claim(ctx: &mut Ctx, argv: Argv) -> Result {
    let options = ClaimOptions::parse(&argv[2..])?;
    match take(ctx, argv[1], &options, true, host::now())? {
        Attempt::Done { reply, .. } => ctx.reply().value(&reply),
        Attempt::WaitUntil(until) if options.wait > 0 && ctx.flags().may_block() => {
            waiting::park(ctx, argv, options, options.wait, until);
        }
        Attempt::WaitUntil(_) => ctx.reply().array(0),
    }
    Ok(())
}

impl Job for ClaimOptions {
    fn lane(&self) -> Lane {
        Lane::Claim
    }

    fn attempt(&self, ctx: &mut Ctx, name: &Str, turn: &Turn) -> Result<Attempt> {
        if turn.last {
            return Ok(Attempt::Done { reply: Value::Array(vec![]), lock: None });
        }
        take(ctx, name, self, turn.may_write()?, turn.now)
    }
}

fn take(
    ctx: &mut Ctx,
    name: &Str,
    options: &ClaimOptions,
    may_write: bool,
    now: Millis,
) -> Result<Attempt> {
    let mut key = ctx.write(name);
    let Some(queue) = key.expect_mut::<Stored>()? else { return Ok(Attempt::WaitUntil(NEVER)) };
    if queue.claimable(now).next().is_none() {
        return Ok(Attempt::WaitUntil(queue.next_deadline().unwrap_or(NEVER)));
    }
    if !may_write {
        return Ok(Attempt::WaitUntil(now + PAUSE_RETRY));
    }
    let until = now + settings::lease(options.lock_ttl).ttl;
    let names: Vec<_> = queue.claimable(now).take(options.count).cloned().collect();
    let claim = |name: &[u8]| {
        queue.change(|queue| {
            let item = queue.claim(name, until).expect("a claimable key");
            Value::Array(vec![name.into(), item.value[..].into(), item.sequence.into()])
        })
    };
    let reply = Value::Array(names.iter().map(|name| &**name).map(claim).collect());
    drop(key);
    stats::WB_CLAIMED.add(names.len() as u64);
    Operation::Claim.announce(
        ctx,
        name,
        [Word::Int(until)].into_iter().chain(names.iter().map(|name| Word::Bytes(name))),
    );
    Ok(Attempt::Done { reply, lock: None })
}

pub fn ack(ctx: &mut Ctx, argv: Argv) -> Result {
    let (queue, ttl) = (argv[1], TTL.parse(argv[2].bytes())?);
    let (pairs, []) = argv[3..].as_chunks() else {
        return Err(Error::new("ERR each key needs a sequence"));
    };
    let sequence =
        |[_, text]: &[&Str; 2]| Ok(duration::count("sequence", text.bytes())?.cast_signed());
    let sequences: Vec<Sequence> = pairs.iter().map(sequence).collect::<Result<_>>()?;

    let (mut released, mut clean) = (vec![], vec![]);
    if let Some(stored) = ctx.write(queue).expect_mut::<Stored>()? {
        for (&[name, _], sequence) in pairs.iter().zip(sequences) {
            match stored.change(|queue| queue.ack(name.bytes(), sequence)) {
                Ack::Ignored => continue,
                Ack::StillDirty => {}
                Ack::Clean(value) => clean.push((name, value)),
            }
            released.extend([Word::Str(name), Word::Int(sequence)]);
        }
    }
    if !released.is_empty() {
        Operation::Ack.announce(ctx, queue, released);
    }
    let now = host::now();
    for (name, value) in &clean {
        settle(ctx, name, value, now + write::draw_ttl(ttl, None));
    }
    stats::WB_CLEANED.add(clean.len() as u64);
    ctx.reply().int(clean.len() as i64);
    Ok(())
}

/// Turns a key that is now clean into an ordinary cached value. Anything else there, a lock
/// included, stems from the database as it was before this write, and has to go.
fn settle(ctx: &mut Ctx, name: &Str, acknowledged: &[u8], expiry: Millis) {
    let mut key = ctx.write(name);
    if key.string() == Some(acknowledged) {
        key.set_expiry(expiry);
        drop(key);
        ctx.replicate(c"PEXPIREAT", &[Word::Str(name), Word::Int(expiry)]);
        ctx.changed(name, Class::Generic, c"expire");
    } else {
        drop(key);
        let delete = Change::keeping_value(State::default(), Happening::Invalidate);
        // A key of a foreign type is left alone, and must not wedge the queue either.
        let _ = store::update(ctx, name, |key| store::entry(key).map(|_| Some(delete)));
    }
}
