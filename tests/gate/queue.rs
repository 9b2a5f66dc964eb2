//! `queue=`: who is parked at a gate, and in what order they are admitted.

use std::collections::VecDeque;
use std::time::Instant;

use crate::support::gates::{assert_gate, gated, wait_for_gate};
use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server};

fn park(server: &Server, key: &str) -> Client {
    server.park(&format!("CACHE.GETLOCK {key} 1h WAIT 1h"))
}

#[test]
fn forty_loads_run_five_at_a_time_oldest_first_and_none_is_shed() {
    let (server, mut c) = gated("* concurrency=5 queue=100");
    let mut running: VecDeque<_> =
        (0..5).map(|n| c.lock(&format!("CACHE.GETLOCK k{n} 1h WAIT 1h"))).collect();
    let mut parked: VecDeque<_> = (5..40).map(|n| park(&server, &format!("k{n}"))).collect();
    for n in 0..40 {
        assert_gate(&mut c, &format!("in-flight {}, queued {}", running.len(), parked.len()));
        let token = running.pop_front().unwrap();
        c.expect(&format!("CACHE.SETJITTER k{n} v 1h 0 TOKEN {token}"), "3600000");
        running.extend(parked.pop_front().map(|mut oldest| oldest.receive_lock()));
    }
    assert_gate(&mut c, "in-flight 0, granted 40, shed 0, failed 0");
    assert_eq!((c.stat("cache_shed"), c.stat("cache_busy")), (0, 0));
}

#[test]
fn a_rate_admits_every_queued_caller_and_is_never_exceeded() {
    let (server, mut c) = gated("* rate=20 queue=100");
    let mut callers = [(); 30].map(|()| server.client());
    let start = Instant::now();
    for (n, caller) in callers.iter_mut().enumerate() {
        caller.send(&format!("CACHE.GETLOCK k{n} 1h WAIT 1h"));
    }
    callers.iter_mut().for_each(|caller| _ = caller.receive_lock());
    // The burst covers 20 of them. The server's clock counts whole milliseconds.
    assert!(start.elapsed().as_millis() >= 10 * 1000 / 20 - 2);
    assert_gate(&mut c, "granted 30, shed 0, queued 0");
}

#[test]
fn a_caller_that_cannot_wait_is_told_busy_and_nothing_is_written() {
    let (_server, mut c) = gated("* concurrency=1 queue=1");
    c.lock("CACHE.GETLOCK running 1h");
    let changes = c.stat("rdb_changes_since_last_save");
    for read in ["CACHE.GETLOCK k", "CACHE.LOGICALGET k WAIT 0", "CACHE.BLOOMGET k filter item"] {
        c.expect(read, "[busy nil nil]");
    }
    c.expect("CACHE.MGETLOCK a b", "[[busy nil nil] [busy nil nil]]");
    assert!(atomically(&mut c, ["CACHE.GETLOCK k WAIT 1h"]).matches("[[busy nil nil]]"));
    assert!(c.expect("CACHE.GETLOCK k WITHTTL", "[busy nil nil *]")[3].int() > 0);
    assert_gate(&mut c, "queued 0, shed 0");
    assert_eq!(c.stat("rdb_changes_since_last_save"), changes);
}

#[test]
fn a_full_queue_sheds_and_it_counts_callers_not_keys() {
    let (server, mut c) = gated("* concurrency=1 queue=3");
    c.lock("CACHE.GETLOCK running 1h");
    // These wait for a lock, and not for the gate.
    let _behind_the_lock = [(); 4].map(|()| park(&server, "running"));
    let [leaving, _same_key, _other_key] = ["a", "a", "b"].map(|key| park(&server, key));
    assert_gate(&mut c, "queued 3");
    for read in ["CACHE.GETLOCK c", "CACHE.GETLOCK c WAIT 1h", "CACHE.GETLOCK a WAIT 1h"] {
        c.expect(read, "[shed nil nil]");
    }
    let _still_welcome = park(&server, "running");

    drop(leaving);
    wait_for_gate(&mut c, "queued 2");
    let _newcomer = park(&server, "c");
    assert_gate(&mut c, "queued 3, shed 3");
}

#[test]
fn a_queued_key_is_loaded_once_for_all_of_its_callers() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let token = c.lock("CACHE.GETLOCK running 1h");
    let [mut loader, mut other_key, mut reader] = ["a", "b", "a"].map(|key| park(&server, key));
    c.expect(&format!("CACHE.UNLOCK running {token}"), "1");
    let token = loader.receive_lock();
    assert_gate(&mut c, "queued 1");
    c.expect(&format!("CACHE.SETJITTER a row 1h 0 TOKEN {token}"), "3600000");
    reader.expect_reply("[hit row nil]");
    other_key.receive_lock();
    assert_gate(&mut c, "granted 3, queued 0");
}

#[test]
fn a_newcomer_cannot_take_a_freed_slot_ahead_of_the_queue() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    c.all(["SET stale v", "CACHE.INVALIDATE stale STALE 1h"]);
    let token = c.lock("CACHE.GETLOCK running 1h");
    let mut queued = park(&server, "k");
    let unlock = format!("CACHE.UNLOCK running {token}");
    let newcomers = ["CACHE.GETLOCK new", "CACHE.GETLOCK k", "CACHE.LOGICALGET stale"];
    let replies = atomically(&mut c, [unlock.as_str()].into_iter().chain(newcomers));
    assert_eq!(replies.to_string(), "[1 [busy nil nil] [busy nil nil] [stale v nil]]");
    queued.receive_lock();
}

#[test]
fn a_caller_with_a_value_to_serve_is_never_queued() {
    let (_server, mut c) = gated("* concurrency=1 queue=10");
    c.all(["SET stale v", "CACHE.INVALIDATE stale STALE 1h", "SET early v EX 3600"]);
    c.lock("CACHE.GETLOCK running 1h");
    c.expect("CACHE.LOGICALGET stale WAIT 1h", "[stale v nil]");
    c.expect("CACHE.GETLOCK early WAIT 1h EARLY 2h", "[hit v nil]");
    assert_eq!(c.stat("cache_waits"), 0);
}

#[test]
fn a_write_to_its_key_answers_a_queued_caller_without_a_slot() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    c.lock("CACHE.GETLOCK running 1h");
    let writes = [
        ("SET a v", "[hit v nil]"),
        ("CACHE.LOGICALSET b v 1h", "[hit v nil]"),
        ("CACHE.SETNULL c", "[absent nil nil]"),
        ("RPUSH d x", "-WRONGTYPE *"),
    ];
    let callers = ["a", "b", "c", "d"].map(|key| park(&server, key));
    c.all(writes.map(|(write, _)| write));
    for (mut caller, (_, answer)) in callers.into_iter().zip(writes) {
        caller.expect_reply(answer);
    }
    assert_gate(&mut c, "granted 1, queued 0");
}

#[test]
fn a_slot_that_comes_back_in_any_way_goes_to_the_queue() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let mut token = c.lock("CACHE.GETLOCK k0 1h");
    let endings: [&[&str]; 5] = [
        &["CACHE.SETNULL @ TOKEN $"],
        &["CACHE.UNLOCK @ $ FAILED"],
        &["CACHE.UNLOCK @ $ PASS"],
        &["FLUSHALL", "CACHE.SETJITTER @ v 1h TOKEN $"],
        &["CACHE.RENEW @ $ 200ms"],
    ];
    let callers = [1, 2, 3, 4, 5].map(|n| park(&server, &format!("k{n}")));
    for (n, (ending, mut caller)) in endings.into_iter().zip(callers).enumerate() {
        let key = format!("k{n}");
        c.pipeline(ending.iter().map(|line| line.replace('@', &key).replace('$', &token)));
        token = caller.receive_lock();
    }
    assert_gate(&mut c, "in-flight 1, granted 6, failed 2, shed 0");
}

#[test]
fn a_waiter_whose_lock_is_voided_joins_the_queue_behind_those_already_there() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let token = c.lock("CACHE.GETLOCK k 1h");
    let [mut queued, mut waiter] = ["other", "k"].map(|key| park(&server, key));
    c.expect("DEL k", "1");
    wait_for_gate(&mut c, "queued 2");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "0");
    c.expect(&format!("CACHE.UNLOCK other {}", queued.receive_lock()), "1");
    waiter.receive_lock();
}

#[test]
fn each_gate_has_one_queue_for_all_databases() {
    let (server, mut c) = gated("a* concurrency=1 queue=10; b* concurrency=1 queue=10");
    let [a, b] = ["a0", "b0"].map(|key| c.lock(&format!("CACHE.GETLOCK {key} 1h")));
    let mut in_db_1 = server.client();
    in_db_1.expect("SELECT 1", "OK");
    in_db_1.send("CACHE.GETLOCK a1 1h WAIT 1h");
    wait_for_gate(&mut c, "queued 1");
    let [mut in_db_0, mut at_b] = ["a1", "b1"].map(|key| park(&server, key));
    c.expect(&format!("CACHE.UNLOCK b0 {b}"), "1");
    at_b.receive_lock();
    assert_gate(&mut c, "queued 2");

    c.expect(&format!("CACHE.UNLOCK a0 {a}"), "1");
    let token = in_db_1.receive_lock();
    in_db_1.expect(&format!("CACHE.SETJITTER a1 v 1h 0 TOKEN {token}"), "3600000");
    in_db_0.receive_lock();
}

#[test]
fn an_open_breaker_sheds_the_queue_and_newcomers() {
    for ending in ["CACHE.UNLOCK running $ FAILED", "CACHE.RENEW running $ 1ms"] {
        let (server, mut c) = gated("* concurrency=2 queue=10 trip=50% min-loads=1 cooldown=1h");
        c.lock("CACHE.GETLOCK slow 1h");
        let token = c.lock("CACHE.GETLOCK running 1h");
        let queued = ["a", "a", "b", "c"].map(|key| park(&server, key));
        c.expect(&ending.replace('$', &token), "1");
        queued.into_iter().for_each(|mut caller| _ = caller.expect_reply("[shed nil nil]"));
        c.expect("CACHE.GETLOCK d WAIT 1h", "[shed nil nil]");
        assert_gate(&mut c, "breaker open, queued 0, granted 2");
    }
}

#[test]
fn a_change_of_the_setting_applies_to_callers_that_are_parked() {
    let (server, mut c) = gated("");
    let admitted = "[miss nil <token>]";
    for (setting, answer) in [
        ("k* concurrency=3 queue=10", admitted),
        ("k* concurrency=1 queue=10 enforce=no", admitted),
        ("k* concurrency=1 queue=10; k:*", admitted),
        ("* concurrency=2 queue=10", admitted),
        ("", admitted),
        ("k* concurrency=1", "[shed nil nil]"),
    ] {
        c.expect("FLUSHALL", "OK");
        c.configure("cache.gates", "");
        c.configure("cache.gates", "k* concurrency=1 queue=10");
        c.lock("CACHE.GETLOCK k 1h");
        let queued = ["k:1", "k:2"].map(|key| park(&server, key));
        c.configure("cache.gates", setting);
        queued.into_iter().for_each(|mut caller| _ = caller.expect_reply(answer));
        c.configure("cache.gates", "k* concurrency=1 queue=10");
        assert_gate(&mut c, "queued 0");
    }
}

#[test]
fn a_change_that_frees_no_slot_keeps_the_queue_in_its_order() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let mut lock = format!("running {}", c.lock("CACHE.GETLOCK running 1h"));
    let keys = ["m", "z", "a", "q"];
    let queued = keys.map(|key| park(&server, key));
    c.configure("cache.gates", "other:* rate=1; * concurrency=1 queue=20 timeout=1m");
    let_pass(&mut c, 10);
    assert_eq!(c.call("CACHE.GATES")[1].field("queued").int(), 4);
    for (key, mut caller) in keys.into_iter().zip(queued) {
        c.expect(&format!("CACHE.UNLOCK {lock}"), "1");
        lock = format!("{key} {}", caller.receive_lock());
    }
}
