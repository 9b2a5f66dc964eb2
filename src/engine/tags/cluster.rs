//! One call invalidates a tag on every primary. The node that gets it tells the others over the
//! cluster bus, and keeps its caller blocked until all of them have confirmed.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::index::CONFIRM_WITHIN;
use super::invalidate::invalidate;
use crate::engine::timer::WriteAccess;
use crate::engine::{repeats, settings, waiters};
use crate::error::{Error, Result};
use crate::host::{
    self, Blocked, BlockedClients, BlockedId, Call, Ctx, Global, Node, NodeId, OwnedStr, Str,
    Value, Word,
};
use crate::tag::{Confirmation, Message, TagInvalidation};
use crate::time::{Millis, NEVER};

struct Pending {
    client: Blocked,
    unconfirmed: Vec<NodeId>,
    /// On the monotonic clock.
    deadline: Millis,
    /// The reply once all have confirmed.
    outcome: Result,
}

struct Callers {
    /// Ids ascend, and so do deadlines.
    pending: BTreeMap<u64, Pending>,
    ids: BTreeMap<BlockedId, u64>,
    /// It starts at random, so that a confirmation from before a restart confirms nothing.
    last_id: Option<u64>,
}

static CALLERS: Global<Callers> =
    Global::new(Callers { pending: BTreeMap::new(), ids: BTreeMap::new(), last_id: None });

/// Failed primaries that were found to own no slots. Asking is slow, and they may stay for days.
static REPLACED: Global<Vec<NodeId>> = Global::new(Vec::new());

impl Callers {
    fn remove(&mut self, id: u64) -> Option<Pending> {
        self.pending.remove(&id).inspect(|pending| _ = self.ids.remove(&pending.client.id()))
    }

    fn answer(&mut self, id: u64, error: Option<Error>) {
        if let Some(Pending { client, outcome, .. }) = self.remove(id) {
            client.answer(error.or(outcome.err()).map_or(Value::Simple(c"OK"), Value::Error), None);
        }
    }
}

impl BlockedClients for Callers {
    fn left(client: BlockedId) {
        CALLERS.with(|callers| callers.remove(*callers.ids.get(&client)?));
    }

    fn interrupted(_: &mut Ctx, client: BlockedId) -> Option<Value> {
        let pending = CALLERS.with(|callers| callers.remove(*callers.ids.get(&client)?))?;
        Some(Value::Error(unconfirmed(pending.unconfirmed.first()?, "has not confirmed yet")))
    }
}

fn unconfirmed(node: &NodeId, why: &str) -> Error {
    let node = node.bytes().escape_ascii();
    Error::new(format!("TRYAGAIN the tag may still be valid on some nodes: primary {node} {why}"))
}

/// Returns false if the caller has been blocked, and so is owed no reply yet.
pub fn invalidate_everywhere(
    call: &mut Call,
    tag: &Str,
    stale: Millis,
    again: Option<Millis>,
) -> Result<bool> {
    let outcome = invalidate_here(call, tag, stale, again);
    let nodes = call.nodes();
    let primaries = if nodes.is_empty() { Vec::new() } else { other_primaries(call, &nodes) };
    if primaries.is_empty() {
        return outcome.and(Ok(true));
    }
    let id = CALLERS.with(|Callers { last_id, .. }| {
        *last_id.insert(last_id.unwrap_or_else(|| rand::random::<u64>() >> 1) + 1)
    });
    let told = primaries.iter().map(|node| xxh3_64(node.id.bytes())).collect();
    let message = Message::Invalidate { id, tag: tag.bytes(), stale, again, told }.encode();
    // All that can be reached are told, whatever the reply will be.
    let unreached: Vec<_> = primaries
        .iter()
        .filter(|node| !call.send(&node.id, &message) || node.has_failed())
        .collect();
    if let Some(node) = unreached.first() {
        return Err(unconfirmed(&node.id, "cannot be reached"));
    }
    let flags = call.flags();
    if !call.may_block() {
        return Err(Error::new(
            "ERR the tag may still be valid on some nodes: in a cluster, CACHE.INVALIDATETAG cannot \
             wait for the other primaries inside MULTI or a script, or on a replica",
        ));
    }
    if !waiters::has_room_for(1 + CALLERS.with(|callers| callers.pending.len()), 0, flags) {
        return Err(unconfirmed(
            &primaries[0].id,
            "cannot be waited for within cache.maxmemory-waiters",
        ));
    }
    let unconfirmed = primaries.iter().map(|node| node.id).collect();
    let (client, deadline) = (call.block::<Callers>(), host::monotonic() + CONFIRM_WITHIN);
    CALLERS.with(|callers| {
        callers.ids.insert(client.id(), id);
        callers.pending.insert(id, Pending { client, unconfirmed, deadline, outcome });
    });
    host::run_timer_by(host::now() + CONFIRM_WITHIN);
    Ok(false)
}

/// An error says that no repeat was kept. Each node repeats for itself.
fn invalidate_here(ctx: &Ctx, tag: &Str, stale: Millis, again: Option<Millis>) -> Result {
    let now = host::now();
    invalidate(ctx, tag, TagInvalidation::new(stale, settings::VERSION_HOLD.get(), now));
    again.map_or(Ok(()), |delay| repeats::add_for_tag(ctx, tag, delay, stale, now))
}

/// A primary that has failed still counts, as it may come back, until another has taken its slots.
fn other_primaries(ctx: &mut Ctx, nodes: &[Node]) -> Vec<Node> {
    let mut primaries: Vec<_> = nodes.iter().copied().filter(Node::is_other_primary).collect();
    let mut replaced = REPLACED.with(std::mem::take);
    replaced.retain(|id| primaries.iter().any(|node| node.id == *id && node.has_failed()));
    for node in primaries.iter().filter(|node| node.has_failed()) {
        if !replaced.contains(&node.id) && owns_no_slots(ctx, &node.id) {
            replaced.push(node.id);
        }
    }
    primaries.retain(|node| !replaced.contains(&node.id));
    REPLACED.with(|kept| *kept = replaced);
    primaries
}

/// The module API does not tell. A line of `CLUSTER NODES` has eight fields before the slots.
fn owns_no_slots(ctx: &mut Ctx, node: &NodeId) -> bool {
    ctx.call(c"CLUSTER", &[Word::Bytes(b"NODES")]).is_some_and(|nodes| {
        let mut lines = nodes.text().split(|&byte| byte == b'\n');
        lines.any(|line| {
            line.starts_with(node.bytes()) && line.split(|&byte| byte == b' ').count() == 8
        })
    })
}

pub fn on_message(ctx: &mut Ctx, sender: NodeId, message: &[u8]) {
    match Message::decode(message) {
        Some(Message::Invalidate { id, tag, stale, again, told }) => {
            let is_unknown = |node: &Node| {
                node.is_other_primary()
                    && !node.has_failed()
                    && node.id != sender
                    && !told.contains(&xxh3_64(node.id.bytes()))
            };
            // Like a timer, this has to check for itself that it may write.
            let confirmation =
                if WriteAccess::of(ctx) != WriteAccess::Allowed || ctx.flags().interrupted() {
                    Confirmation::CannotWrite
                } else {
                    let outcome = invalidate_here(ctx, &OwnedStr::new(tag), stale, again);
                    match outcome {
                        _ if ctx.nodes().iter().any(is_unknown) => Confirmation::UnknownPrimary,
                        Ok(()) => Confirmation::Done,
                        Err(_) => Confirmation::NoRepeat,
                    }
                };
            ctx.send(&sender, &Message::Confirm { id, confirmation }.encode());
        }
        Some(Message::Confirm { id, confirmation }) => {
            CALLERS.with(|callers| confirmed(callers, id, &sender, confirmation));
        }
        None => {}
    }
}

fn confirmed(callers: &mut Callers, id: u64, node: &NodeId, confirmation: Confirmation) {
    let Some(pending) = callers.pending.get_mut(&id) else { return };
    let refusal = match confirmation {
        Confirmation::Done => None,
        Confirmation::NoRepeat => {
            pending.outcome = Err(repeats::none_kept());
            None
        }
        Confirmation::CannotWrite => Some("is paused, busy or no longer a primary"),
        Confirmation::UnknownPrimary => Some("knows of a primary that this node does not"),
    };
    pending.unconfirmed.retain(|other| other != node);
    if refusal.is_some() || pending.unconfirmed.is_empty() {
        callers.answer(id, refusal.map(|why| unconfirmed(node, why)));
    }
}

/// The timer's job. Returns when it is next needed.
pub fn time_out(access: WriteAccess, wall_clock: Millis) -> Millis {
    CALLERS.with(|callers| {
        while let Some((&id, pending)) = callers.pending.first_key_value() {
            let left = pending.deadline - host::monotonic();
            if left > 0 && access != WriteAccess::Replica {
                return wall_clock + left;
            }
            let error = unconfirmed(&pending.unconfirmed[0], "has not confirmed in time");
            callers.answer(id, Some(error));
        }
        NEVER
    })
}
