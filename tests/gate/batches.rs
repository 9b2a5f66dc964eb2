//! `BATCH id`: the locks of one query are one load.

use std::ops::Range;

use crate::support::Client;
use crate::support::gates::{assert_gate, gated, wait_for_gate};
use crate::support::scenes::let_pass;

fn reads(keys: Range<usize>, options: &str) -> impl Iterator<Item = String> {
    keys.map(move |n| format!("CACHE.GETLOCK k{n} {options}"))
}

/// Locks each key in one pipeline, and returns `key token` for each.
#[track_caller]
fn lock_all(c: &mut Client, keys: Range<usize>, options: &str) -> Vec<String> {
    let replies = c.pipeline(reads(keys.clone(), options));
    assert_eq!(replies.iter().find(|reply| !reply.matches("[miss nil <token>]")), None);
    keys.zip(replies).map(|(n, reply)| format!("k{n} {}", reply[2])).collect()
}

fn unlock_all(c: &mut Client, locks: &[String], outcome: &str) {
    c.pipeline(locks.iter().map(|lock| format!("CACHE.UNLOCK {lock} {outcome}")));
}

#[test]
fn a_page_of_fifty_ids_is_one_load_and_its_failed_query_is_one_failure() {
    let (_server, mut c) = gated("* concurrency=20 trip=50% window=1h");
    let locks = lock_all(&mut c, 0..50, "1h BATCH page");
    assert_gate(&mut c, "in-flight 1, granted 50, shed 0");
    unlock_all(&mut c, &locks, "FAILED");
    assert_gate(&mut c, "in-flight 0, failed 1, breaker closed");
}

#[test]
fn a_batch_ends_when_its_last_token_is_back() {
    let (_server, mut c) = gated("* concurrency=1");
    let [filled, absent, voided, last] =
        [0, 1, 2, 3].map(|n| c.lock(&format!("CACHE.GETLOCK k{n} 1h BATCH q")));
    // A token that comes back again does not stand in for another.
    for _ in 0..2 {
        c.call(&format!("CACHE.SETJITTER k0 v 1h TOKEN {filled}"));
        c.call(&format!("CACHE.SETNULL k1 TOKEN {absent}"));
        c.all(["DEL k2", &format!("CACHE.SETJITTER k2 v 1h TOKEN {voided}")]);
    }
    c.expect("CACHE.GETLOCK other", "[shed nil nil]");
    c.expect(&format!("CACHE.UNLOCK k3 {last}"), "1");
    assert_gate(&mut c, "in-flight 0, failed 0");

    // Its id gives no right of way afterwards.
    c.lock("CACHE.GETLOCK other 1h");
    c.expect("CACHE.GETLOCK k4 BATCH q", "[shed nil nil]");
}

#[test]
fn a_batch_fails_once_if_any_of_its_tokens_fails_or_stays_silent() {
    let (_server, mut c) = gated("*");
    for (round, failing) in [0, 2].into_iter().enumerate() {
        for (index, lock) in lock_all(&mut c, 0..3, "1h BATCH q").into_iter().enumerate() {
            unlock_all(&mut c, &[lock], if index == failing { "FAILED 0" } else { "" });
        }
        assert_gate(&mut c, &format!("in-flight 0, failed {}", round + 1));
    }
    let locks = lock_all(&mut c, 0..50, "1s BATCH silent");
    wait_for_gate(&mut c, "in-flight 0, failed 3");
    unlock_all(&mut c, &locks, "FAILED");
    assert_gate(&mut c, "in-flight 0, failed 3");
}

#[test]
fn a_batch_stays_in_flight_while_any_of_its_locks_lasts() {
    let (_server, mut c) = gated("* concurrency=1");
    let first = lock_all(&mut c, 0..1, "10m BATCH q");
    let riders = lock_all(&mut c, 1..5, "1ms BATCH q");
    let_pass(&mut c, 100);
    assert_gate(&mut c, "in-flight 1");
    c.expect(&format!("CACHE.RENEW {} 1h", riders[0]), "1");
    assert!(c.expect("CACHE.GETLOCK other WITHTTL", "[shed nil nil *]")[3].int() > 600_000);
    unlock_all(&mut c, &[first, riders].concat(), "");
    assert_gate(&mut c, "in-flight 0, failed 0");
}

#[test]
fn a_batch_that_is_refused_is_refused_whole() {
    let (_server, mut c) = gated("* concurrency=1");
    lock_all(&mut c, 0..2, "1h BATCH first");
    let replies = c.pipeline(reads(2..52, "BATCH second"));
    assert!(replies.iter().all(|reply| reply.matches("[shed nil nil]")));
    assert_gate(&mut c, "in-flight 1, granted 2, shed 50");
}

#[test]
fn a_batch_counts_once_against_a_rate() {
    let (_server, mut c) = gated("* rate=2");
    lock_all(&mut c, 0..50, "1h BATCH first");
    lock_all(&mut c, 50..100, "1h BATCH second");
    assert_gate(&mut c, "in-flight 2, granted 100, shed 0");
}

#[test]
fn the_lock_after_the_thousandth_begins_a_new_load() {
    let (_server, mut c) = gated("* concurrency=2");
    let first = lock_all(&mut c, 0..1000, "1h BATCH q");
    assert_gate(&mut c, "in-flight 1");
    lock_all(&mut c, 1000..1001, "1h BATCH q");
    assert_gate(&mut c, "in-flight 2");
    lock_all(&mut c, 1001..1999, "1h BATCH q");

    // The end of the first load leaves the id to the second.
    unlock_all(&mut c, &first, "");
    c.lock("CACHE.GETLOCK other 1h");
    lock_all(&mut c, 1999..2000, "1h BATCH q");
    c.expect("CACHE.GETLOCK k2000 BATCH q", "[shed nil nil]");
    assert_gate(&mut c, "in-flight 2, granted 2001, shed 1");
}

#[test]
fn every_kind_of_lock_rides_along_from_any_connection() {
    let (server, mut c) = gated("* concurrency=2");
    c.all(["SET stale v", "CACHE.INVALIDATE stale STALE 1h", "SET early v EX 3600", "SET hit v"]);
    c.lock("CACHE.GETLOCK taken 1h");
    c.lock("CACHE.GETLOCK first 1h BATCH q");
    for (read, answer) in [
        ("CACHE.LOGICALGET missing 1h", "[miss nil <token>]"),
        ("CACHE.LOGICALGET stale 1h", "[stale v <token>]"),
        ("CACHE.GETLOCK early 1h EARLY 2h", "[hit v <token>]"),
        ("CACHE.BLOOMGET guarded filter item 1h", "[miss nil <token>]"),
        ("CACHE.GETLOCK hit", "[hit v nil]"),
        // A batch shares a slot at the gate, and no lock.
        ("CACHE.GETLOCK first", "[busy nil nil]"),
    ] {
        server.client().expect(&format!("{read} batch q"), answer);
    }
    let mut waiter = server.park("CACHE.GETLOCK taken 1h WAIT 1h BATCH q");
    c.expect("DEL taken", "1");
    waiter.receive_lock();
    assert_gate(&mut c, "in-flight 2, granted 7, shed 0");
}

#[test]
fn a_batch_is_one_load_at_each_gate_that_its_keys_meet() {
    let (_server, mut c) = gated("a* concurrency=1; b* concurrency=1; c* concurrency=1");
    c.lock("CACHE.GETLOCK c0 1h");
    for key in ["a1", "b1", "a2", "b2", "ungated"] {
        c.lock(&format!("CACHE.GETLOCK {key} 1h BATCH q"));
    }
    c.expect("CACHE.GETLOCK c1 BATCH q", "[shed nil nil]");
    c.expect("CACHE.GATES", "[[* in-flight 1 granted 2 *] [* in-flight 1 granted 2 *] [*]]");
}

#[test]
fn a_whole_batch_is_the_probe_of_a_half_open_breaker() {
    let (_server, mut c) = gated("* trip=50% min-loads=1 cooldown=1ms");
    let failed = lock_all(&mut c, 0..1, "1h");
    unlock_all(&mut c, &failed, "FAILED 0");
    wait_for_gate(&mut c, "breaker half-open");
    let probe = lock_all(&mut c, 0..50, "1h BATCH probe");
    c.expect("CACHE.GETLOCK other BATCH another", "[shed nil nil]");
    unlock_all(&mut c, &probe, "");
    assert_gate(&mut c, "breaker closed, failed 1");
}

#[test]
fn a_batch_in_flight_does_not_queue_and_one_that_queued_goes_in_together() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let mut locks = lock_all(&mut c, 0..1, "1h BATCH first");
    let mut queued = server.park("CACHE.GETLOCK k10 1h WAIT 1h BATCH second");
    locks.extend(lock_all(&mut c, 1..10, "1h BATCH first"));

    // The rest of a pipeline runs once its first read has been admitted.
    reads(11..20, "1h WAIT 1h BATCH second").for_each(|read| queued.send(&read));
    unlock_all(&mut c, &locks, "");
    (10..20).for_each(|_| _ = queued.receive_lock());
    assert_gate(&mut c, "in-flight 1, granted 20, queued 0, shed 0");
}

#[test]
fn an_id_is_any_1_to_64_bytes() {
    let (_server, mut c) = gated("* concurrency=1");
    for key in ["missing", "hit"] {
        c.expect("SET hit v", "OK");
        for id in ["", &"x".repeat(65)] {
            let reply = c.call_args(["CACHE.GETLOCK", key, "BATCH", id]);
            assert!(reply.matches("-ERR *BATCH*"), "{reply}");
        }
        c.expect(&format!("CACHE.GETLOCK {key} BATCH"), "-ERR *BATCH*");
        c.expect(&format!("CACHE.GETLOCK {key} BATCH a BATCH a"), "-ERR *BATCH*");
    }
    assert_gate(&mut c, "granted 0");
    for (key, last, status) in [("a", 1, "miss"), ("b", 1, "miss"), ("c", 2, "shed")] {
        let id = [&[0; 63][..], &[last]].concat();
        let reply = c.call_args([b"CACHE.GETLOCK", key.as_bytes(), b"1h", b"BATCH", &id]);
        assert_eq!(reply[0].text(), status);
    }
}

#[test]
fn mgetlock_still_counts_a_load_for_each_key() {
    let (_server, mut c) = gated("* concurrency=2");
    c.expect("CACHE.MGETLOCK k BATCH q", "[[miss nil <token>] [miss nil <token>] [shed nil nil]]");
}

#[test]
fn a_batchs_first_token_may_renew_after_it_has_come_back() {
    let (_server, mut c) = gated("* concurrency=1");
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    let [first, second, third] = [(); 3].map(|()| c.lock("CACHE.GETLOCK k 1h BATCH q"));
    c.expect(&format!("CACHE.UNLOCK k {first}"), "1");
    c.expect(&format!("CACHE.RENEW k {first} 30m"), "1");
    c.expect(&format!("CACHE.UNLOCK k {second}"), "1");
    assert_gate(&mut c, "in-flight 1");
    c.expect(&format!("CACHE.UNLOCK k {third}"), "1");
    assert_gate(&mut c, "in-flight 0, failed 0");
}

#[test]
fn the_timeout_covers_a_short_lock_in_a_batch_with_a_longer_one() {
    let (_server, mut c) = gated("* concurrency=1 timeout=10m");
    let long = lock_all(&mut c, 0..1, "1h BATCH q");
    lock_all(&mut c, 1..2, "1ms BATCH q");
    unlock_all(&mut c, &long, "");
    let_pass(&mut c, 5);
    c.expect("CACHE.GETLOCK k1", "[busy nil nil]");
    assert_gate(&mut c, "in-flight 1, granted 2");
}

#[test]
fn members_that_are_queued_on_several_connections_ride_along() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let running = lock_all(&mut c, 0..1, "1h");
    let queued: Vec<_> = reads(1..4, "1h WAIT 1h BATCH q").map(|read| server.park(&read)).collect();
    unlock_all(&mut c, &running, "");
    queued.into_iter().for_each(|mut member| _ = member.receive_lock());
    assert_gate(&mut c, "in-flight 1, queued 0");
}
