//! The loads in flight, as `CACHE.LOADS` shows them.

use std::rc::Rc;

use crate::doctor::LoadFacts;
use crate::engine::{Engine, load};
use crate::load::Load;

/// The oldest loads whose locks, or whose gates' timeouts, have not run out.
pub fn oldest(engine: &Engine, count: usize) -> Vec<LoadFacts> {
    let now = engine.host.monotonic();
    engine.gates.with(|gates| {
        let gate = |load: &Load| gates.of(load.slot()?);
        let is_running = |load: &&Rc<Load>| {
            load.lock_until.get() > now
                || gate(load).is_some_and(|it| it.spec.limits.timeout.is_some())
        };
        let describe = |load: &Rc<Load>| LoadFacts {
            db: load.db,
            key: load.key.clone(),
            age: load::age(engine, load),
            client: engine.host.describe_client(load.client),
            waiters: engine.waiters.with(|waiters| waiters.list.waiting_for(load)),
            gate: gate(load).map(|gate| gate.spec.pattern.text()),
        };
        engine.loads.with(|all| all.oldest().filter(is_running).take(count).map(describe).collect())
    })
}

/// How many loads have outlasted their locks, and are still remembered.
pub fn overdue(engine: &Engine) -> usize {
    let now = engine.host.monotonic();
    engine.loads.with(|loads| loads.oldest().filter(|load| load.lock_until.get() <= now).count())
}
