//! Gathers the facts for `CACHE.DOCTOR`. None of it depends on the number of keys.

use super::observations::Watched;
use super::{families, loads, watched};
use crate::doctor::{Facts, FamilyFacts, GateFacts, QueueFacts, Settings};
use crate::engine::bloom::StoredFilter;
use crate::engine::bloom::guard::why_open;
use crate::engine::queue::StoredQueue;
use crate::engine::timer::refuses_writes;
use crate::engine::{Engine, Stat, gate, memory, wait};
use crate::gate::{Gate, Limits};
use crate::host::{Context, Key, KeyName, Section};
use crate::observe::shortened;

/// How many of the oldest loads, and of the busiest keys, to examine.
const SAMPLE: usize = 100;

pub fn facts(engine: &Engine, ctx: &mut impl Context) -> Facts {
    let (span, recent) = families::recent(engine);
    let (families, families_are_full) = engine.families.with(|families| {
        let all = families.all().into_iter();
        let facts =
            all.map(|family| FamilyFacts { name: family.name.clone(), recent: family.recent() });
        (facts.collect(), families.is_full())
    });
    let limits = [
        (
            "cache.maxmemory-changes",
            &engine.settings.maxmemory_changes,
            engine.changes.with(|it| it.open.memory()),
        ),
        (
            "cache.maxmemory-repeats",
            &engine.settings.maxmemory_repeats,
            engine.repeats.with(|it| it.schedule.memory()),
        ),
        (
            "cache.maxmemory-gates",
            &engine.settings.maxmemory_gates,
            engine.gates.with(|gates| gate::memory(engine, gates)),
        ),
        ("cache.maxmemory-queues", &engine.settings.maxmemory_queues, engine.backlog.memory()),
    ];
    Facts {
        span,
        is_replica: engine.host.is_replica(),
        families,
        families_are_full,
        oldest_loads: loads::oldest(engine, SAMPLE),
        overdue_loads: loads::overdue(engine),
        busiest_keys: families::busiest_keys(engine, SAMPLE),
        gates: gate::map(engine, |gate, _| describe_gate(engine, gate)),
        open_guards: watched::examine(engine, ctx, Watched::OpenGuards, |ctx, name| {
            let key = ctx.peek(name);
            let filter = key.native::<StoredFilter>();
            Some((
                shortened(name.bytes()),
                filter.map_or(Some("missing"), |it| why_open(engine, it))?,
            ))
        }),
        queues: watched::examine(engine, ctx, Watched::Queues, |ctx, name| {
            queue(engine, name, &ctx.peek(name))
        }),
        backlog: engine.backlog.keys(),
        limits: limits
            .map(|(name, limit, used)| (name, used as f64 / memory::bytes(engine, limit) as f64))
            .into(),
        short_tag_history: Some(engine.host.now() - engine.tags.with(|tags| tags.history_begins()))
            .filter(|&span| span < engine.settings.tag_history.get()),
        refuses_writes: refuses_writes(&*engine.host, ctx),
        latest_mismatch: engine
            .audit
            .findings
            .with(|findings| findings.mismatches().next().map(|it| it.key.clone())),
        evicted_writes: engine.stats.get(Stat::WbEvicted),
        distrusted: engine.recovery.distrusted(),
        is_out_of_memory: memory::is_full(ctx),
        has_filters: engine.filters.bytes() > 0,
        uses_write_behind: engine.backlog.keys() > 0 || engine.stats.get(Stat::WbWrites) > 0,
        locks_granted: engine.stats.get(Stat::LocksGranted),
        recent,
        settings: server_settings(engine, ctx),
    }
}

fn describe_gate(engine: &Engine, gate: &Gate) -> GateFacts {
    let limits = gate.spec.limits;
    GateFacts {
        pattern: gate.spec.pattern.text(),
        is_tripped: gate.is_tripped(),
        is_trial: !limits.enforce,
        has_limits: limits != Limits::default(),
        is_full: limits.concurrency.is_some_and(|most| gate.in_flight() >= most as usize),
        queued: wait::queue_view(engine, gate.id, None).callers,
        asked: gate.granted + gate.shed,
        would_shed: gate.would_shed,
    }
}

fn queue(engine: &Engine, name: KeyName, key: &impl Key) -> Option<QueueFacts> {
    let (queue, now) = (key.native::<StoredQueue>()?, engine.host.now());
    Some(QueueFacts {
        name: shortened(name.bytes()),
        backlog: queue.len(),
        oldest: (now - queue.oldest()? / 1000).max(0),
        has_worker: wait::count(engine, name) > 0
            || queue.next_deadline().is_some_and(|end| end > now),
    })
}

fn server_settings(engine: &Engine, ctx: &mut impl Context) -> Settings {
    Settings {
        maxmemory: memory::config(engine).maxmemory,
        policy: engine.host.info(Section::Memory, c"maxmemory_policy").unwrap_or_default(),
        limits_clients: ctx.setting("maxmemory-clients").map(|limit| limit != "0"),
        has_aof: ctx.setting("appendonly").map(|aof| aof == "yes"),
        has_snapshots: ctx.setting("save").map(|points| !points.is_empty()),
        limits_queues: memory::bytes(engine, &engine.settings.maxmemory_queues) != u64::MAX,
        trusts_snapshots: engine.settings.trust_snapshots.get(),
    }
}
