//! Gathers the facts for `CACHE.DOCTOR`. None of it depends on the number of keys.

use super::watched::{OPEN_GUARDS, QUEUES};
use super::{families, loads};
use crate::cache::Schedule;
use crate::doctor::{Facts, FamilyFacts, GateFacts, QueueFacts, Settings};
use crate::engine::filters::guard::why_open;
use crate::engine::filters::{self, StoredFilter};
use crate::engine::queues::{self, StoredQueue};
use crate::engine::{gates, memory, repeats, settings, stats, waiters};
use crate::gate::{Gate, Limits};
use crate::host::{self, Ctx, Key, Section, Str};
use crate::observe::shortened;
use crate::time::Millis;

/// How many of the oldest loads, and of the busiest keys, to examine.
const SAMPLE: usize = 100;

pub fn facts(ctx: &mut Ctx) -> Facts {
    let (span, recent) = families::recent();
    let (families, families_are_full) = families::read(|families| {
        let all = families.all().into_iter();
        let facts =
            all.map(|family| FamilyFacts { name: family.name.clone(), recent: family.recent() });
        (facts.collect(), families.is_full())
    });
    let limits = [
        ("cache.maxmemory-repeats", &settings::MAXMEMORY_REPEATS, repeats::read(Schedule::memory)),
        ("cache.maxmemory-gates", &settings::MAXMEMORY_GATES, gates::memory()),
        ("cache.maxmemory-queues", &settings::MAXMEMORY_QUEUES, queues::backlog_bytes()),
    ];
    Facts {
        span,
        is_replica: ctx.is_replica(),
        families,
        families_are_full,
        oldest_loads: loads::oldest(ctx, SAMPLE),
        overdue_loads: loads::overdue(),
        busiest_keys: families::busiest_keys(SAMPLE),
        gates: gates::map(gate),
        open_guards: OPEN_GUARDS.examine(ctx, |_, name, key| {
            let filter = key.native::<StoredFilter>();
            Some((shortened(name.bytes()), filter.map_or(Some("missing"), |it| why_open(it))?))
        }),
        queues: QUEUES.examine(ctx, queue),
        backlog: queues::backlog(),
        limits: limits.map(|(name, limit, used)| (name, used as f64 / limit.bytes() as f64)).into(),
        is_out_of_memory: memory::is_full(ctx),
        has_filters: filters::total_bytes() > 0,
        uses_write_behind: queues::backlog() > 0 || stats::WB_WRITES.get() > 0,
        locks_granted: stats::LOCKS_GRANTED.get(),
        recent,
        settings: server_settings(ctx),
    }
}

fn gate(gate: &Gate, _: Millis) -> GateFacts {
    let limits = gate.spec.limits;
    GateFacts {
        pattern: gate.spec.pattern.text(),
        is_tripped: gate.is_tripped(),
        is_trial: !limits.enforce,
        has_limits: limits != Limits::default(),
        is_full: limits.concurrency.is_some_and(|most| gate.in_flight() >= most as usize),
        queued: waiters::queue_view(gate.id, None).callers,
        asked: gate.granted + gate.shed,
        would_shed: gate.would_shed,
    }
}

fn queue(db: i32, name: &Str, key: &Key) -> Option<QueueFacts> {
    let (queue, now) = (key.native::<StoredQueue>()?, host::now());
    Some(QueueFacts {
        name: shortened(name.bytes()),
        backlog: queue.len(),
        oldest: (now - queue.oldest()? / 1000).max(0),
        has_worker: waiters::count(db, name) > 0
            || queue.next_deadline().is_some_and(|end| end > now),
    })
}

fn server_settings(ctx: &mut Ctx) -> Settings {
    Settings {
        maxmemory: memory::config().maxmemory,
        policy: host::server_info(Section::Memory, c"maxmemory_policy").unwrap_or_default(),
        limits_clients: ctx.setting("maxmemory-clients").map(|limit| limit != "0"),
        has_aof: ctx.setting("appendonly").map(|aof| aof == "yes"),
        has_snapshots: ctx.setting("save").map(|points| !points.is_empty()),
        limits_queues: settings::MAXMEMORY_QUEUES.bytes() != u64::MAX,
        plain_get: settings::PLAIN_GET.get(),
    }
}
