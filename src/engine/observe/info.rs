//! `INFO cache`.

use crate::engine::{Engine, tag};

pub fn report(engine: &Engine, field: &mut dyn FnMut(&str, u64)) {
    engine.stats.named().for_each(|(name, count)| field(name, count));
    // A replica leaves the sweep to its primary.
    let sweeps = if engine.host.flags().replica() { 0 } else { tag::sweep::pending(engine) };
    for (name, gauge) in [
        ("waiters", engine.waiters.with(|waiters| waiters.list.len())),
        ("waiters_bytes", engine.waiters.with(|waiters| waiters.bytes)),
        ("repeats_pending", engine.repeats.with(|repeats| repeats.schedule.repeats())),
        ("repeats_bytes", engine.repeats.with(|repeats| repeats.schedule.memory())),
        ("changes_open", engine.changes.with(|changes| changes.open.len())),
        ("changes_bytes", engine.changes.with(|changes| changes.open.memory())),
        ("distrusted", engine.recovery.distrusted()),
        ("tags", engine.tags.with(|tags| tags.count())),
        ("tag_sweeps_pending", sweeps),
        ("tag_history", engine.tags.with(|tags| tags.history_len())),
        ("tag_history_bytes", engine.tags.with(|tags| tags.history_memory())),
        ("gates_open", engine.gates.with(|all| all.iter().filter(|it| it.is_tripped()).count())),
        ("wb_backlog", engine.backlog.keys()),
        ("wb_bytes", engine.backlog.memory()),
    ] {
        field(name, gauge as u64);
    }
}
