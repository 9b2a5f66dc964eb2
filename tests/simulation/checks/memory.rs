//! State stays within its bounds, and nothing is left once the clients have gone.

use cacheguard::engine::{Engine, gate};
use cacheguard::host::{Key as _, Module};
use cacheguard::time::NEVER;

use super::{Guarantee, Verdict, ensure};
use crate::servers::Servers;

fn within(what: &str, amount: u64, most: u64) -> Verdict {
    ensure(amount <= most, Guarantee::BoundedState, None, || {
        format!("{what} is {amount}, but at most {most} is expected")
    })
}

/// Checks fields of `INFO`.
fn reports(engine: &Engine, limits: &[(&str, u64)]) -> Verdict {
    let mut verdict = Ok(());
    engine.report(&mut |name, amount| {
        let limit = limits.iter().find(|(field, _)| verdict.is_ok() && *field == name);
        limit.into_iter().for_each(|&(_, most)| verdict = within(name, amount, most));
    });
    verdict
}

pub fn at_rest(servers: &Servers) -> Verdict {
    /// A gate checks its limit before it takes a load.
    const ONE_LOAD: u64 = 400;
    let (engine, scenario) = (&servers.primary.engine, servers.scenario);
    let gates = engine.gates.with(|gates| gate::memory(engine, gates));
    within("the gates' memory", gates as u64, scenario.gates_bytes + ONE_LOAD)?;
    let limits = [
        ("tag_history_bytes", scenario.history_bytes),
        ("repeats_bytes", scenario.repeats_bytes),
        ("waiters", servers.parked.len() as u64),
    ];
    reports(engine, &limits)
}

/// Only a value may never expire.
pub fn at_the_end(servers: &mut Servers) -> Verdict {
    servers.scenario.replication_lag = 0;
    servers.cut_link(0, false);
    for key in crate::keys::Key::all() {
        let stored = servers.primary.key(key.name());
        let has_value = cacheguard::engine::cache::store::value(&stored).is_some();
        let lasts = stored.stored.is_some() && stored.expiry() > stored.engine.host.now();
        let is_right = !lasts || (has_value && stored.expiry() == NEVER);
        ensure(is_right, Guarantee::BoundedState, Some(key), || {
            format!("{key:?} has not expired")
        })?;
        servers.evict(key);
    }
    // A primary that was demoted in the middle of a sweep keeps that tag for its promotion.
    for (engine, tags) in [(&servers.primary.engine, 0), (&servers.replica.engine, 1)] {
        reports(engine, &[("tags", tags)])?;
        let fields = [
            "tag_sweeps_pending",
            "tag_history_bytes",
            "repeats_bytes",
            "waiters_bytes",
            "changes_open",
        ];
        reports(engine, &fields.map(|field| (field, 0)))?;
        within("the gates' memory", engine.gates.with(|it| gate::memory(engine, it)) as u64, 0)?;
        within("loads", engine.loads.with(|loads| loads.oldest().count()) as u64, 0)?;
        let (queues, due) =
            engine.waiters.with(|it| (it.list.queue_heads().count(), it.list.next_due()));
        within("queues and lines that are due", queues as u64 + u64::from(due != NEVER), 0)?;
    }
    Ok(())
}
