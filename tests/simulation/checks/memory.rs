//! State stays within its bounds, and nothing is left once the clients have gone.

use cacheguard::cache::{Content, State};
use cacheguard::time::NEVER;

use super::{Guarantee, Verdict, ensure};
use crate::keys::Key;
use crate::node::Node;

fn within(amounts: &[(&str, usize, u64)]) -> Verdict {
    amounts.iter().try_for_each(|&(what, amount, most)| {
        ensure(amount as u64 <= most, Guarantee::BoundedState, None, || {
            format!("{what}: {amount}, but at most {most} are expected")
        })
    })
}

pub fn at_rest(node: &Node) -> Verdict {
    let (tags, scenario) = (&node.primary.tags, node.scenario);
    within(&[
        ("bytes of tag history", tags.history_memory(), scenario.history_bytes),
        ("pending repeats", node.repeats.repeats(), 2 * node.repeats.keys() as u64),
        ("waiters", node.waiters.len(), scenario.readers as u64),
    ])
}

pub fn at_the_end(node: &mut Node) -> Verdict {
    for key in Key::all() {
        let state = node.primary.unexpired(key, node.now).map(|entry| entry.state());
        let lasts = |state: State| matches!(state.content, Content::Value { gone_at: NEVER, .. });
        ensure(state.is_none_or(lasts), Guarantee::BoundedState, Some(key), || {
            format!("{key} never expires, and holds {state:?}")
        })?;
        node.del(key);
    }
    let (primary, replica) = (&node.primary.tags, &node.replica.tags);
    within(&[
        ("tags", primary.count() + replica.count(), 0),
        ("pending sweeps", primary.sweeps_pending() + replica.sweeps_pending(), 0),
        ("bytes of tag history", primary.history_memory() + replica.history_memory(), 0),
        ("bytes of repeats", node.repeats.memory(), 0),
        ("bytes of loads in flight", node.gates.memory(), 0),
        ("waiters", node.waiters.len(), 0),
        ("queues at gates", node.waiters.queue_heads().count(), 0),
        ("lines that are due", usize::from(node.waiters.next_due() != NEVER), 0),
        ("timers", usize::from(node.timer_at != NEVER), 0),
    ])
}
