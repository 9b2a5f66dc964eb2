//! One call invalidates a tag on every primary. The node that gets it tells the others over the
//! cluster bus, and keeps its caller blocked until all of them have confirmed.
//!
//! For seconds after a failover, nodes disagree about who the primaries are. So one that is asked
//! names any primary that the sender has left out, and one that has become a replica names its own.

use super::callers::{Callers, Pending, Request, hash};
use super::index::CONFIRM_WITHIN;
use super::invalidate::invalidate;
use crate::engine::cache::repeat;
use crate::engine::change::open;
use crate::engine::timer::WriteAccess;
use crate::engine::{Engine, mark, wait};
use crate::error::{Error, Result};
use crate::host::{BlockedId, Call, Context, Deferred, KeyName, Node, NodeId, Str, Value, Word};
use crate::key::TAGS;
use crate::mark::Mark;
use crate::syntax::Invalidation;
use crate::tag::{Confirmation, Message, TagInvalidation};
use crate::time::{Millis, NEVER};

/// A planned failover pauses a primary's writes for a moment.
const ASK_AGAIN_AFTER: Millis = 20;

fn unconfirmed(node: &[u8], why: &str) -> Error {
    let node = node.escape_ascii();
    Error::new(format!("TRYAGAIN the tag may still be valid on some nodes: primary {node} {why}"))
}

/// The reply for `CLIENT UNBLOCK`, if the client waits here.
pub fn interrupt(engine: &Engine, client: BlockedId) -> Option<Box<dyn Deferred>> {
    let node = engine.callers.with(|callers| callers.remove_client(client))?;
    Some(Box::new(Value::Error(unconfirmed(&node, "has not confirmed yet"))))
}

/// Returns the reply, unless the caller has been blocked.
pub fn invalidate_everywhere(
    engine: &Engine,
    call: &mut impl Call,
    tag: Str,
    options: Invalidation,
) -> Result<Option<Value>> {
    let (outcome, mark) = invalidate_here(engine, call, tag, &options);
    let (nodes, without_address) = engine.host.nodes();
    let alone = || outcome.clone().map(|()| Some(ok(options.with_mark.then_some(mark))));
    if nodes.is_empty() {
        return alone();
    }
    let lost = lost_owner(engine, call, (nodes.clone(), without_address));
    // Once another has taken a failed primary's slots, it is nobody's concern.
    let is_told = |node: &&Node| node.is_other_primary && (lost.is_some() || !node.has_failed);
    let primaries: Vec<_> = nodes.iter().filter(is_told).map(|node| node.id).collect();
    let id = engine.callers.with(Callers::next_id);
    let told = primaries.iter().map(hash).collect();
    let request = Request { id, tag: tag.bytes().into(), options, told };
    let message = request.encode();
    // All that can be reached are told, whatever the reply will be.
    let unreached = primaries.iter().filter(|node| !engine.host.send(node, &message));
    if let Some(node) = unreached.map(|node| node.to_vec()).chain(lost).last() {
        return Err(unconfirmed(&node, "cannot be reached"));
    }
    let Some(first) = primaries.first() else { return alone() };
    if !call.may_block() {
        return Err(Error::new(
            "ERR the tag may still be valid on some nodes: in a cluster, CACHE.INVALIDATETAG cannot \
             wait for the other primaries inside MULTI or a script, or on a replica",
        ));
    }
    let now = engine.host.monotonic();
    if let Some(node) = engine.callers.with(|callers| callers.find_silent(&primaries, now)) {
        return Err(unconfirmed(&node, "has not confirmed in time"));
    }
    let waiting = engine.callers.with(|callers| callers.pending.len());
    if !wait::has_room_for(engine, 1 + waiting, 0, call.flags()) {
        return Err(unconfirmed(first, "cannot be waited for within cache.maxmemory-waiters"));
    }
    let marks = options.with_mark.then(|| Vec::from_iter(mark.map(|mark| (None, mark))));
    let (client, deadline) = (call.block(), now + CONFIRM_WITHIN);
    let (unconfirmed, replicas) = (primaries, Vec::new());
    let pending = Pending { client, request, unconfirmed, replicas, deadline, outcome, marks };
    engine.callers.with(|callers| callers.add(pending));
    engine.host.run_timer_by(engine.host.now() + CONFIRM_WITHIN);
    Ok(None)
}

/// `OK`, with a mark or nil if that is wanted.
fn ok(mark: Option<Option<Mark>>) -> Value {
    let text = |mark: Mark| Value::from(mark.to_string().as_bytes());
    let marked =
        |mark: Option<Mark>| Value::Array(vec![Value::Simple(c"OK"), mark.map(text).into()]);
    mark.map_or(Value::Simple(c"OK"), marked)
}

/// An error says that no repeat was kept. Each node repeats, and closes a change, for itself.
fn invalidate_here(
    engine: &Engine,
    ctx: &mut impl Context,
    tag: Str,
    options: &Invalidation,
) -> (Result, Option<Mark>) {
    let (now, hold) = (engine.host.now(), engine.settings.version_hold.get());
    invalidate(engine, ctx, tag, TagInvalidation::new(options.stale, hold, now));
    let name = KeyName { db: TAGS, text: tag };
    open::step(engine, ctx, name, options, now);
    let outcome = options
        .again
        .map_or(Ok(()), |delay| repeat::add(engine, ctx, name, delay, options.stale, now));
    (
        outcome,
        options.with_mark.then(|| mark::issue(engine, ctx, KeyName { db: 0, ..name })).flatten(),
    )
}

/// A primary that has failed or lost its address and still owns slots. It counts, as it may come back.
///
/// The module API tells nothing of slots, and leaves out a node that has no address. A line of
/// `CLUSTER NODES` has eight fields before the slots.
fn lost_owner(
    engine: &Engine,
    ctx: &mut impl Context,
    view: (Vec<Node>, usize),
) -> Option<Vec<u8>> {
    let all_is_well = view.1 == 0 && !view.0.iter().any(|it| it.is_other_primary && it.has_failed);
    if all_is_well || engine.callers.with(|callers| callers.checked == view) {
        return None;
    }
    let Some(reply) = ctx.call(c"CLUSTER", &[Word::Bytes(b"NODES")]) else {
        return Some("(CLUSTER NODES would name it)".into());
    };
    let lost = String::from_utf8_lossy(&reply.concat()).lines().find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let is_lost = fields.get(2)?.split(',').any(|flag| ["fail", "noaddr"].contains(&flag));
        (is_lost && fields.len() > 8).then(|| fields[0].into())
    });
    if lost.is_none() {
        engine.callers.with(|callers| callers.checked = view);
    }
    lost
}

pub fn on_message(engine: &Engine, ctx: &mut impl Context, sender: NodeId, message: &[u8]) {
    match Message::decode(message) {
        Some(Message::Invalidate { id, tag, options, told }) => {
            // Like a timer, this has to check for itself that it may write.
            let may_write = WriteAccess::of(&*engine.host) == WriteAccess::Allowed
                && !ctx.flags().interrupted();
            let done = may_write.then(|| invalidate_here(engine, ctx, tag.into(), &options));
            let (nodes, _) = engine.host.nodes();
            let unknown = nodes.iter().find(|node| {
                (node.is_own_primary || node.is_other_primary && !node.has_failed)
                    && node.id != sender
                    && !told.contains(&hash(&node.id))
            });
            let confirmation = match (unknown, nodes.iter().find(|it| it.is_own_primary), &done) {
                (Some(node), ..) => Confirmation::UnknownPrimary(hash(&node.id)),
                (_, Some(primary), _) => Confirmation::ReplicaOf(hash(&primary.id)),
                (.., None) => Confirmation::CannotWrite,
                (.., Some((Ok(()), _))) => Confirmation::Done,
                (.., Some((Err(_), _))) => Confirmation::NoRepeat,
            };
            let mark = done.and_then(|(_, mark)| mark);
            engine.host.send(&sender, &Message::Confirm { id, confirmation, mark }.encode());
        }
        Some(Message::Confirm { id, confirmation, mark }) => {
            confirmed(engine, id, sender, confirmation, mark)
        }
        Some(Message::Ask(mark)) => {
            engine
                .host
                .send(&sender, &Message::Answer(mark, mark::confirm(engine, ctx, mark)).encode());
        }
        Some(Message::Answer(mark, safety)) => {
            engine.marks.with(|marks| marks.cluster.answered(Some(sender), mark, safety));
        }
        None => {}
    }
}

fn confirmed(
    engine: &Engine,
    id: u64,
    node: NodeId,
    confirmation: Confirmation,
    mark: Option<Mark>,
) {
    if confirmation == Confirmation::CannotWrite {
        engine.callers.with(|callers| callers.refused.push((id, node)));
        return engine.host.run_timer_by(engine.host.now() + ASK_AGAIN_AFTER);
    }
    let ending = engine.callers.with(|callers| {
        callers.note_heard(&node);
        let pending = callers.pending.get_mut(&id)?;
        match confirmation {
            Confirmation::UnknownPrimary(other) => {
                let why = "knows of a primary that this node does not";
                return (!ask_too(engine, pending, &node, other)).then_some(Some(why));
            }
            Confirmation::ReplicaOf(primary) => {
                // With a second failover between their answers, each of two could name the other.
                if pending.replicas.iter().any(|&(it, its)| it == primary || its == hash(&node)) {
                    return Some(Some("is no longer a primary"));
                }
                pending.replicas.push((hash(&node), primary));
            }
            Confirmation::NoRepeat => pending.outcome = Err(repeat::none_kept()),
            Confirmation::Done | Confirmation::CannotWrite => {}
        }
        if let Some(marks) = &mut pending.marks {
            marks.extend(mark.map(|mark| (Some(node), mark)));
        }
        pending.unconfirmed.retain(|other| *other != node);
        pending.unconfirmed.is_empty().then_some(None)
    });
    if let Some(refusal) = ending {
        answer(engine, id, refusal.map(|why| unconfirmed(&node, why)));
    }
}

/// Tells a primary that `informant` has named, and asks that again, since it may know of more.
fn ask_too(engine: &Engine, pending: &mut Pending, informant: &NodeId, primary: u64) -> bool {
    let mut asked = vec![*informant];
    if !pending.request.told.contains(&primary) {
        let (nodes, _) = engine.host.nodes();
        let Some(node) = nodes.iter().find(|node| hash(&node.id) == primary) else { return false };
        pending.request.told.push(primary);
        pending.unconfirmed.push(node.id);
        asked.push(node.id);
    }
    let message = pending.request.encode();
    asked.iter().all(|node| engine.host.send(node, &message))
}

fn answer(engine: &Engine, id: u64, error: Option<Error>) {
    if let Some(Pending { client, outcome, marks, .. }) = engine.callers.with(|it| it.remove(id)) {
        let done = || ok(marks.map(|marks| mark::issue_for_all(engine, &marks)));
        client.answer(Box::new(error.or(outcome.err()).map_or_else(done, Value::Error)));
    }
}

/// The timer's job. Returns when it is next needed.
pub fn keep_up(engine: &Engine, access: WriteAccess, wall_clock: Millis) -> Millis {
    engine.callers.with(|callers| {
        for (id, node) in std::mem::take(&mut callers.refused) {
            if let Some(pending) = callers.pending.get(&id) {
                engine.host.send(&node, &pending.request.encode());
            }
        }
    });
    let first = |callers: &mut Callers| {
        callers.pending.first_key_value().map(|(&id, it)| (id, it.deadline, it.unconfirmed[0]))
    };
    while let Some((id, deadline, node)) = engine.callers.with(first) {
        let now = engine.host.monotonic();
        if deadline <= now {
            engine.callers.with(|callers| callers.note_silent(node, now));
        } else if access != WriteAccess::Replica {
            return wall_clock + deadline - now;
        }
        answer(engine, id, Some(unconfirmed(&node, "has not confirmed in time")));
    }
    NEVER
}
