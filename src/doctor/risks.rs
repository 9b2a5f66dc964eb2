//! Settings that do no harm yet.

use super::facts::{Facts, Findings, GateFacts};
use crate::error::Quoted;

pub(super) fn find(facts: &Facts) -> Findings {
    let mut found = Findings::default();
    for check in [eviction, persistence, gates] {
        check(facts, &mut found);
    }
    found
}

fn eviction(facts: &Facts, found: &mut Findings) {
    let policy = &facts.settings.policy;
    if facts.settings.maxmemory == 0 {
        return found.add(
            "There is no maxmemory, so the cache grows until the system ends the server.",
            "Set maxmemory, with maxmemory-policy volatile-lru.",
        );
    }
    let risk = match policy.as_str() {
        "noeviction" => Some("refuses every miss once memory is full"),
        "volatile-ttl" => {
            Some("evicts live locks first, as they expire soonest, so loaders overlap")
        }
        "volatile-random" => Some("evicts live locks like any other key, so loaders overlap"),
        "allkeys-lru" | "allkeys-lfu" if !facts.has_filters && !facts.uses_write_behind => {
            Some("would evict a filter, and rules out write-behind")
        }
        all if all.starts_with("allkeys") => Some("can evict filters, queues and dirty keys"),
        _ => None,
    };
    if let Some(risk) = risk {
        found.add(format!("maxmemory-policy {policy} {risk}."), "Use volatile-lru.");
    }
    if facts.settings.limits_clients == Some(false) {
        found.add(
            "Without maxmemory-clients, clients that do not read their replies can evict the cache.",
            "Set maxmemory-clients 25%.",
        );
    }
}

fn persistence(facts: &Facts, found: &mut Findings) {
    let settings = &facts.settings;
    if facts.uses_write_behind && settings.has_aof == Some(false) {
        found.add(
            "Write-behind is in use without an AOF, so a crash loses its writes.",
            "Set appendonly yes.",
        );
    }
    if facts.uses_write_behind && !settings.limits_queues {
        found.add(
            "The write-behind backlog has no limit, so with the workers down it evicts the cache.",
            "Set cache.maxmemory-queues 25%.",
        );
    }
    if settings.trusts_snapshots
        && settings.has_snapshots == Some(true)
        && settings.has_aof == Some(false)
    {
        found.add(
            "After a crash, the last snapshot brings back values that were invalidated since.",
            "Set cache.trust-snapshots no, or appendonly yes.",
        );
    }
}

fn gates(facts: &Facts, found: &mut Findings) {
    let unused = facts.gates.iter().filter(|gate| gate.asked == 0 && gate.has_limits);
    found.add_some(
        unused.filter(|_| facts.locks_granted > 0 && !facts.is_replica).map(|gate| {
            format!("The gate {} has matched no key that was loaded.", Quoted(&gate.pattern))
        }),
        "If its keys have had misses, compare its pattern with the families above. Keys that start \
         with a hash tag need {*} in front.",
    );
    found.add_some(
        facts.gates.iter().filter(|gate| gate.is_trial).map(|gate| {
            let pattern = Quoted(&gate.pattern);
            let GateFacts { would_shed, asked, .. } = gate;
            format!("The gate {pattern} is a trial, and would have refused {would_shed} of {asked} locks since it was first set.")
        }),
        "It protects nothing. Remove enforce=no once its limits fit.",
    );
}
