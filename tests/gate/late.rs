//! Loads that outlive their locks, and tokens that are used late.

use crate::support::gates::{assert_gate, gated, wait_for_gate};
use crate::support::scenes::let_pass;

#[test]
fn a_token_of_a_pass_that_renews_after_its_unlock_takes_no_slot() {
    let (_server, mut c) = gated("* concurrency=1 timeout=10m");
    let mut token = String::new();
    for _ in 0..2 {
        token = c.lock("CACHE.GETLOCK k 1h");
        c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    }
    c.call(&format!("CACHE.RENEW k {token} 1h"));
    assert_gate(&mut c, "in-flight 0");
}

#[test]
fn waiters_that_are_owed_a_fill_are_not_shed_for_its_slot() {
    for (ending, answer) in
        [("CACHE.SETJITTER k row 1h TOKEN $", "[hit row nil]"), ("CACHE.UNLOCK k $", "[miss *]")]
    {
        let (server, mut c) = gated("* concurrency=1");
        let first = c.lock("CACHE.GETLOCK k 1h");
        let [mut loader, mut waiter] = [(); 2].map(|()| server.park("CACHE.GETLOCK k 1h WAIT 1h"));
        c.expect(&format!("CACHE.UNLOCK k {first}"), "1");
        let token = loader.receive_lock();
        c.expect("DEL k", "1");
        let_pass(&mut c, 20);
        assert_eq!(c.stat("cache_waiters"), 1);
        c.call(&ending.replace('$', &token));
        waiter.expect_reply(answer);
        assert_gate(&mut c, "shed 0");
    }
}

#[test]
fn a_waiter_stays_for_a_load_that_the_timeout_keeps_in_flight() {
    let (server, mut c) = gated("* concurrency=1 timeout=1h");
    let token = c.lock("CACHE.GETLOCK k 1ms");
    let_pass(&mut c, 5);
    let mut waiter = server.park("CACHE.GETLOCK k WAIT 1h");
    c.expect("CACHE.GETLOCK other WAIT 1h", "[shed nil nil]");
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {token}"), "3600000");
    waiter.expect_reply("[hit row nil]");
}

#[test]
fn a_batch_that_renews_late_is_still_one_load() {
    let (_server, mut c) = gated("* concurrency=5");
    let locks = c.pipeline((0..50).map(|n| format!("CACHE.GETLOCK k{n} 200ms BATCH page")));
    wait_for_gate(&mut c, "in-flight 0");
    c.pipeline((0..50).map(|n| format!("CACHE.RENEW k{n} {} 1h", locks[n][2])));
    assert_gate(&mut c, "in-flight 1");
    c.pipeline((0..50).map(|n| format!("CACHE.UNLOCK k{n} {}", locks[n][2])));
    assert_gate(&mut c, "in-flight 0");
}

#[test]
fn a_queued_caller_that_times_out_is_told_when_the_gate_has_room() {
    let (_server, mut c) = gated("* concurrency=1 queue=5");
    c.lock("CACHE.GETLOCK a 1h");
    let answer = c.expect("CACHE.GETLOCK b WAIT 5ms WITHTTL", "[busy nil nil *]");
    assert!(answer[3].int() > 3_000_000, "{answer}");
}
