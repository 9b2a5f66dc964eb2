//! Giving marks, and finding out which are safe. Each follows its write to the replicas and the AOF:
//!
//! ```text
//! CACHE.APPLY key mark.1 record        origin, number, and whether a replica may take over
//! ```

use std::ffi::CString;

use crate::engine::Engine;
use crate::engine::effects::APPLY;
use crate::error::{Error, Result};
use crate::host::redis::Constant;
use crate::host::{Argument, Context, KeyName, NodeId, Section, Word};
use crate::mark::{Mark, Safety};
use crate::tag::Message;
use crate::time::{MINUTE, Millis, NEVER, SECOND};
use crate::words;

pub const EFFECT: &[u8] = b"mark.1";

/// A replica that has been away for this long is not expected to be promoted.
const REPLICA_MEMORY: Millis = 10 * MINUTE;
/// `appendfsync everysec` puts a write on disk within this time.
const FSYNC_WITHIN: Millis = 2 * SECOND;
const SAMPLE_EVERY: Millis = 100;

/// A replica has come or gone, or this node has been promoted.
pub fn replicas_changed(engine: &Engine) {
    let now = engine.host.monotonic();
    engine.marks.with(|marks| (marks.replaceable_until, marks.due) = (now + REPLICA_MEMORY, now));
    engine.host.run_timer_by(0);
}

/// A primary that starts from an RDB goes on from the replication offset in it, if it had replicas.
pub fn started(engine: &Engine) {
    if engine.host.info(Section::Replication, c"second_repl_offset").is_some_and(|it| it != "-1") {
        replicas_changed(engine);
    }
}

/// The mark of the write that has just been made, unless nothing can lose that.
pub fn issue(engine: &Engine, ctx: &mut impl Context, name: KeyName) -> Option<Mark> {
    static KIND: Constant = Constant::new(EFFECT);
    let (now, has_aof) = (engine.host.monotonic(), ctx.flags().has_aof());
    let is_replaceable = engine.marks.with(|marks| marks.replaceable_until > now);
    let mark = (has_aof || is_replaceable).then(|| engine.marks.with(|marks| marks.own.issue()))?;
    look_soon(engine, now);
    let record = words::encode(&[&mark.to_words()[..], &[is_replaceable.into()]].concat());
    ctx.replicate(APPLY, name, &[Word::Constant(&KIND), Word::Bytes(&record)]);
    Some(mark)
}

/// One mark for those that the primaries of a cluster have given.
pub fn issue_for_all(engine: &Engine, marks: &[(Option<NodeId>, Mark)]) -> Option<Mark> {
    look_soon(engine, engine.host.monotonic());
    engine.marks.with(|all| all.cluster.issue(marks))
}

fn look_soon(engine: &Engine, now: Millis) {
    if engine.marks.with(|marks| marks.due > now + SAMPLE_EVERY) {
        engine.marks.with(|marks| marks.due = now + SAMPLE_EVERY);
        engine.host.run_timer_by(engine.host.now() + SAMPLE_EVERY);
    }
}

pub fn apply(engine: &Engine, args: &[impl Argument]) -> Result {
    let record = if let [record] = args { words::decode(record.bytes()) } else { None };
    let Some([mark @ .., is_replaceable @ 0..=1]): Option<[i64; 3]> = record else {
        return Err(Error::damaged("mark"));
    };
    let mark = Mark::from_words(mark);
    if is_replaceable == 1 && engine.host.flags().loading() {
        replicas_changed(engine);
    }
    // A primary gets effects only with a slot that it imports, and lacks the source's other writes.
    if engine.host.is_replica() || engine.host.flags().loading() {
        engine.marks.with(|marks| marks.own.hold(mark));
    }
    Ok(())
}

pub fn confirm(engine: &Engine, ctx: &impl Context, mark: Mark) -> Safety {
    let safety =
        || engine.marks.with(|marks| marks.cluster.safety(mark).unwrap_or(marks.own.safety(mark)));
    // In a transaction or a script, the writes before this have not reached the stream yet.
    if safety() == Safety::Pending && !ctx.flags().interrupted() {
        settle(engine);
    }
    safety()
}

/// Takes a sample if there are new marks, and finds out how far they are safe.
fn settle(engine: &Engine) {
    let (host, now) = (&engine.host, engine.host.monotonic());
    if host.is_replica() {
        return;
    }
    let number = |field| host.info(Section::Replication, field)?.parse::<u64>().ok();
    let acknowledged = (0..number(c"connected_slaves").unwrap_or(0)).map(|replica| {
        let line =
            host.info(Section::Replication, &CString::new(format!("slave{replica}")).ok()?)?;
        line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse::<u64>().ok())
    });
    let acknowledged = acknowledged.map(Option::unwrap_or_default).min();
    engine.marks.with(|marks| {
        if acknowledged.is_some() || marks.replaceable_until == NEVER {
            marks.replaceable_until = acknowledged.map_or(now + REPLICA_MEMORY, |_| NEVER);
        }
        if marks.own.wants_sample() {
            marks.own.sample(number(c"master_repl_offset").unwrap_or(u64::MAX), now);
        }
        let on_disk = if host.flags().has_aof() { now - FSYNC_WITHIN } else { now };
        if let Some(offset) = acknowledged.or((marks.replaceable_until <= now).then_some(u64::MAX))
        {
            marks.own.settle(offset, on_disk);
        }
    });
}

/// The timer's job: sampling, and asking the other primaries. Returns when it is next needed.
pub fn keep_up(engine: &Engine, wall_clock: Millis) -> Millis {
    let now = engine.host.monotonic();
    if engine.marks.with(|marks| marks.due <= now) {
        settle(engine);
        let questions = engine.marks.with(|marks| marks.cluster.questions());
        let nodes = if questions.is_empty() { Vec::new() } else { engine.host.nodes().0 };
        for &(node, mark) in &questions {
            let safety = match node {
                None => engine.marks.with(|marks| marks.own.safety(mark)),
                Some(id)
                    if nodes
                        .iter()
                        .any(|it| it.id == id && it.is_other_primary && !it.has_failed) =>
                {
                    engine.host.send(&id, &Message::Ask(mark).encode());
                    Safety::Pending
                }
                Some(_) => Safety::Lost,
            };
            engine.marks.with(|marks| marks.cluster.answered(node, mark, safety));
        }
        engine
            .marks
            .with(|it| it.due = if questions.is_empty() { NEVER } else { now + SAMPLE_EVERY });
    }
    wall_clock.saturating_add(engine.marks.with(|marks| marks.due) - now)
}
