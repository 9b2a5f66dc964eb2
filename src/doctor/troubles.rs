//! What is wrong now, with causes before their effects.

use super::facts::{Facts, FamilyFacts, Findings, LoadFacts, Recent, duration, reads};
use crate::cache::Status;
use crate::error::Quoted;
use crate::observe::{Count, Counts};
use crate::time::{MINUTE, SECOND};

pub(super) fn find(facts: &Facts) -> Findings {
    let mut found = Findings::default();
    for check in [
        server,
        old_rows,
        database,
        slow_loads,
        hot_keys,
        missing_rows,
        shedding,
        write_behind,
        memory,
    ] {
        check(facts, &mut found);
    }
    found
}

/// Describes the families in which `count` is at least `percent` of the loads, and at least `least`.
fn families_with(
    facts: &Facts,
    count: Count,
    [percent, least]: [u64; 2],
    what: &'static str,
) -> impl Iterator<Item = String> {
    let stands_out = move |counts: &Counts| {
        counts[count] >= least && counts[count] * 100 >= counts[Count::Loads] * percent
    };
    facts.families.iter().filter(move |family| stands_out(&family.recent)).map(
        move |FamilyFacts { name, recent }| {
            let loads = recent[Count::Loads].max(recent[count]);
            format!("In the family {}, {} of {loads} {what}.", Quoted(name), recent[count])
        },
    )
}

fn server(facts: &Facts, found: &mut Findings) {
    if let Some(code) = facts.refuses_writes {
        found.add(
            format!("The server refuses writes with {code}, so nothing is filled or invalidated."),
            "For MISCONF, see in its log why it cannot write to disk. For NOREPLICAS, bring a replica \
             back or lower min-replicas-to-write.",
        );
    }
    if facts.distrusted > 0 {
        found.add(
            format!("Values from a snapshot older than a crash, which are not served: {}.", facts.distrusted),
            "Each cached row is loaded once more. Strings that are no cached rows are still read by \
             GET, and count here until they are written or go.",
        );
    }
}

fn old_rows(facts: &Facts, found: &mut Findings) {
    let wrong = facts.families.iter().filter(|family| family.recent[Count::Mismatched] > 0);
    let mut wrong = wrong
        .map(|FamilyFacts { name, recent }| {
            let mismatched = recent[Count::Mismatched];
            let audited = recent[Count::Audited].max(mismatched);
            format!(
                "In the family {}, {mismatched} of {audited} audited rows differed from the database.",
                Quoted(name)
            )
        })
        .peekable();
    let latest = wrong.peek().and(facts.latest_mismatch.as_ref());
    found.add_some(
        wrong.chain(latest.map(|key| format!("The latest is {}.", Quoted(key)))),
        "Some code changes these rows and does not invalidate them. CACHE.AUDIT lists the keys. A \
         value that holds a timestamp of its own making always differs.",
    );
    let Recent { fills_lagging, locks_granted, changes_timed_out, .. } = facts.recent;
    if changes_timed_out > 0 {
        found.add(
            format!("Changes that were never closed, and so ran out: {changes_timed_out}."),
            "A writer died or lost Redis between OPEN and CLOSE. No old row was served, but those \
             keys were not cached meanwhile. Look for crashes in the application's log.",
        );
    }
    if fills_lagging >= 10 && fills_lagging * 4 >= locks_granted {
        let loads = locks_granted.max(fills_lagging);
        found.add(
            format!(
                "{fills_lagging} of {loads} loads came from a view that was too old to be stored."
            ),
            "Their rows had changed since their transactions began. Shorten those transactions, or \
             lower the library's fixed lag. It is normal just after a start or a failover.",
        );
    }
}

fn database(facts: &Facts, found: &mut Findings) {
    found.add_some(
        families_with(facts, Count::Failed, [5, 1], "loads failed"),
        "Look at the database, and at the application's log. If these are business exceptions or \
         missing rows, have the loader report them with PASS or a null marker instead.",
    );
    let tripped = facts.gates.iter().filter(|gate| gate.is_tripped);
    found.add_some(
        tripped.map(|gate| format!("The breaker of the gate {} is open.", Quoted(&gate.pattern))),
        "Too many of its loads failed or fell silent. It closes by itself once a probe succeeds.",
    );
}

fn slow_loads(facts: &Facts, found: &mut Findings) {
    let is_slow =
        |load: &&LoadFacts| load.age >= if load.waiters > 0 { SECOND } else { 10 * SECOND };
    found.add_some(
        facts.oldest_loads.iter().filter(is_slow).map(|load| {
            let (key, age) = (Quoted(&load.key), duration(load.age));
            let LoadFacts { db, waiters, client, .. } = load;
            format!("{key} in db {db} has been loading for {age}, with {waiters} waiting: {client}")
        }),
        "Find that client's query in the database. To spare readers the wait, give the key a stale \
         window or an early refresh.",
    );
    let overdue = (facts.overdue_loads > 0).then(|| {
        format!("Loads whose locks have run out without a word: {}.", facts.overdue_loads)
    });
    found.add_some(
        families_with(facts, Count::RanOut, [5, 1], "locks ran out").chain(overdue),
        "Loaders are dying, or are slower than their locks and so overlap. Have them RENEW, or raise \
         lock-ttl and the gate's timeout.",
    );
    if facts.recent.wait_timeouts > 0 {
        found.add(
            format!("Waits that ended without an answer: {}.", facts.recent.wait_timeouts),
            "Loads, or the queue at a gate, take longer than WAIT. CACHE.TOP names the keys.",
        );
    }
}

fn hot_keys(facts: &Facts, found: &mut Findings) {
    let churning =
        facts.busiest_keys.iter().filter(|it| it.refused >= 3 && it.refused * 2 >= it.loads);
    found.add_some(
        churning.map(|it| {
            let (key, loads) = (Quoted(&it.key), it.loads.max(it.refused));
            format!(
                "{key} in db {} is invalidated faster than it loads: {} of {loads} fills were refused.",
                it.db, it.refused
            )
        }),
        "Invalidate it with STALE, which keeps it to one load at a time, or less often. If nothing \
         invalidates it, its loaders overlap, or their VERSION comes from a lagging replica.",
    );
    if facts.recent.writes_over_lock > 0 {
        found.add(
            format!("Writes with no token on a locked key: {}.", facts.recent.writes_over_lock),
            "Unless these are write-through, a loader has forgotten TOKEN and can cache an old row.",
        );
    }
}

fn missing_rows(facts: &Facts, found: &mut Findings) {
    found.add_some(
        families_with(facts, Count::NoRow, [50, 100], "loads found no row"),
        "Somebody asks for made-up ids, and null markers do not help when each is new. Guard the \
         family with a filter, and until then give it a gate with a rate.",
    );
    let open = facts.open_guards.iter();
    found.add_some(
        open.map(|(name, why)| format!("The filter {} does not guard ({why}).", Quoted(name))),
        "Every lookup passes to the database. Let a first load or a restore finish, and follow a load \
         after CACHE.BFRESERVE with CACHE.BFGUARD. For not-renewed, see why the change-log follower \
         is behind. Otherwise rebuild the filter with CACHE.BFREBUILD, once every writer adds its rows.",
    );
}

fn shedding(facts: &Facts, found: &mut Findings) {
    let full =
        facts.gates.iter().filter(|gate| !gate.is_trial && (gate.is_full || gate.queued > 0));
    found.add_some(
        full.map(|gate| {
            format!("The gate {} is full, with {} queued.", Quoted(&gate.pattern), gate.queued)
        }),
        "CACHE.LOADS shows who holds its slots. Raise its limits only if the database has room.",
    );
    let shed = facts.families.iter().filter(|family| family.recent[Status::Shed] > 0);
    found.add_some(
        shed.map(|FamilyFacts { name, recent }| {
            let (shed, reads) = (recent[Status::Shed], reads(recent));
            format!("In the family {}, {shed} of {reads} reads were shed.", Quoted(name))
        }),
        "A gate's limit, its breaker, or the backoff after a failed load turned them away. Mend any \
         cause above first. For short bursts, give the gate a queue.",
    );
}

fn write_behind(facts: &Facts, found: &mut Findings) {
    if facts.is_replica {
        return;
    }
    if facts.evicted_writes > 0 {
        found.add(
            format!("Unflushed writes that have been evicted: {}.", facts.evicted_writes),
            "The log names the queues, whose writes are lost. Use maxmemory-policy volatile-lru, and \
             give no queue a ttl.",
        );
    }
    let is_claimed = facts.recent.claims > 0;
    let stuck =
        facts.queues.iter().filter(|it| it.oldest >= MINUTE || !is_claimed && !it.has_worker);
    let named = stuck.map(|queue| {
        let (name, age) = (Quoted(&queue.name), duration(queue.oldest));
        let state = if queue.has_worker { "is behind" } else { "has no worker" };
        format!("The queue {name} {state}: its backlog is {}, and {age} old.", queue.backlog)
    });
    // A queue that came from a file has no name here until it is written to.
    let unnamed = (facts.queues.is_empty() && facts.backlog > 0 && !is_claimed)
        .then(|| format!("A queue has no worker: the backlog is {}.", facts.backlog));
    found.add_some(
        named.chain(unnamed),
        "These writes exist only in Redis. Start the workers, or see why they cannot commit.",
    );
}

fn memory(facts: &Facts, found: &mut Findings) {
    let near = facts.limits.iter().filter(|(_, used)| *used >= 0.9);
    let refused = Some(facts.recent.waits_refused).filter(|&count| count > 0);
    found.add_some(
        near.map(|(setting, used)| format!("{:.0}% of {setting} is in use.", used * 100.0))
            .chain(refused.map(|n| format!("Waits refused by cache.maxmemory-waiters: {n}."))),
        "Past such a limit new work is refused. Find what piles up, or raise it.",
    );
    if let Some(span) = facts.short_tag_history {
        found.add(
            format!("The history of tags has overflowed, and goes back only {}.", duration(span)),
            "A tagged load that takes longer is not stored. Invalidate fewer distinct tags, or raise \
             cache.maxmemory-tag-history.",
        );
    }
    if facts.is_out_of_memory {
        found.add(
            "Memory is full and nothing can be evicted, so misses get OOM.",
            "Raise maxmemory. For keys to be evicted, the policy must be volatile-lru and they need a \
             ttl, which a LOGICALSET has only with STALE.",
        );
    }
    if facts.families_are_full {
        found.add(
            "There are too many families, so new ones count as 'other'.",
            "Name the families that matter in cache.families.",
        );
    }
}
