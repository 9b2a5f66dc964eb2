//! `enforce=no`: a gate that admits everything, and counts what it would have refused.

use crate::support::Client;
use crate::support::gates::{assert_gate, gated};

/// Locks `key`, and returns the command that unlocks it.
#[track_caller]
fn load(c: &mut Client, key: &str) -> String {
    format!("CACHE.UNLOCK {key} {}", c.lock(&format!("CACHE.GETLOCK {key} 1h WAIT 1h")))
}

#[test]
fn a_trial_refuses_nobody_and_counts_what_the_real_gate_refuses() {
    let (_server, mut c) = gated("trial:* concurrency=2 enforce=no; real:* concurrency=2");
    let mut unlocks = vec![];
    for n in 0..30 {
        let real = c.call(&format!("CACHE.GETLOCK real:{n} 1h"));
        unlocks.push([
            load(&mut c, &format!("trial:{n}")),
            format!("CACHE.UNLOCK real:{n} {}", real[2]),
        ]);
        // Each load lasts for five arrivals.
        if n >= 4 {
            c.pipeline(unlocks[n - 4].clone());
        }
    }
    assert_eq!(c.call("CACHE.GATES")[1].field("shed").int(), 18);
    assert_gate(&mut c, "would-shed 18, shed 0, granted 30, in-flight 4");
}

#[test]
fn a_trial_parks_nobody_and_counts_those_it_would_have_queued() {
    let (_server, mut c) = gated("* concurrency=1 queue=10 enforce=no");
    for key in ["a", "b", "c"] {
        load(&mut c, key);
    }
    assert_gate(&mut c, "would-shed 2, queued 0, in-flight 3");
    assert_eq!((c.stat("cache_waits"), c.stat("cache_shed")), (0, 0));
}

#[test]
fn a_trial_counts_what_its_rate_would_have_refused() {
    let (_server, mut c) = gated("* rate=1 enforce=no");
    let start = std::time::Instant::now();
    (0..100).for_each(|n| _ = load(&mut c, &format!("k{n}")));
    let admitted = 100 - c.call("CACHE.GATES")[0].field("would-shed").int();
    assert!((1..=2 + start.elapsed().as_secs() as i64).contains(&admitted), "{admitted}");
}

#[test]
fn a_trials_breaker_opens_but_only_a_backoff_sheds() {
    let (_server, mut c) = gated("* trip=50% min-loads=1 cooldown=1h enforce=no");
    let unlock = load(&mut c, "failing");
    c.expect(&format!("{unlock} FAILED 1h"), "1");
    c.expect("CACHE.GETLOCK failing", "[shed nil nil]");
    // The real gate would never have seen this success.
    let unlock = load(&mut c, "other");
    c.expect(&unlock, "1");
    assert_gate(&mut c, "breaker open, would-shed 1, shed 0, in-flight 0");
}

#[test]
fn a_trial_becomes_a_real_gate_with_its_loads_and_counters() {
    let (_server, mut c) = gated("* concurrency=1 enforce=no");
    let unlocks = ["a", "b"].map(|key| load(&mut c, key));
    c.configure("cache.gates", "* concurrency=1 enforce=yes");
    c.expect("CACHE.GETLOCK c", "[shed nil nil]");
    c.pipeline(unlocks);
    load(&mut c, "c");
    assert_gate(&mut c, "enforce yes, in-flight 1, would-shed 1, shed 1");
}
