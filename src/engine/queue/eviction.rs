//! Write-behind refuses writes under a policy that can evict them, but the policy may change after.

use super::stored::StoredQueue;
use crate::engine::observe::watched::{self, Watched};
use crate::engine::{Engine, Stat, memory};
use crate::error::Quoted;
use crate::host::{Context, Key, KeyEvents, KeyName};
use crate::load::key_hash;
use crate::time::MINUTE;

/// For a queue that has a backlog.
pub(super) fn watch(engine: &Engine, queue: KeyName) {
    watched::add(engine, Watched::Queues, queue);
    engine.host.watch_keys(KeyEvents::Evictions);
}

/// The event that says why comes right after this.
pub(super) fn unlinked(engine: &Engine, queue: KeyName, backlog: usize) {
    engine.observations.with(|it| it.last_queue = (key_hash(queue.db, queue.bytes()), backlog));
}

pub fn evicted(engine: &Engine, ctx: &mut impl Context, name: KeyName) {
    let (queue, backlog) = engine.observations.with(|it| std::mem::take(&mut it.last_queue));
    let (key, now) = (Quoted(name.bytes()), engine.host.monotonic());
    if backlog > 0 && queue == key_hash(name.db, name.bytes()) {
        engine.stats.add(Stat::WbEvicted, backlog);
        engine.host.log_warning(&format!(
            "the queue {key} was evicted, and its {backlog} unflushed writes are lost"
        ));
    } else if engine.backlog.keys() > 0
        && memory::config(engine).evicts_any_key
        && is_dirty(engine, ctx, name)
    {
        engine.stats.add(Stat::WbEvicted, 1);
        if engine.observations.with(|it| it.next_warning <= now) {
            engine.observations.with(|it| it.next_warning = now + MINUTE);
            engine.host.log_warning(&format!(
                "the dirty key {key} was evicted, so readers get the database's older row: use \
                 maxmemory-policy volatile-lru (cache_wb_evicted counts all such keys)"
            ));
        }
    }
}

fn is_dirty(engine: &Engine, ctx: &mut impl Context, name: KeyName) -> bool {
    let holders = watched::examine(engine, ctx, Watched::Queues, |ctx, queue| {
        let key = ctx.write_untouched(queue);
        Some(key.native::<StoredQueue>()?.get(name.bytes()).is_some() && queue.db == name.db)
    });
    holders.contains(&true)
}
