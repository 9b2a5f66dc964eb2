//! `OPEN` and `CLOSE`.

use std::time::Instant;

use super::{STORED, fill};
use crate::support::copies::from_aof;
use crate::support::scenes::{assert_mistakes, let_pass};
use crate::support::{Reply, Server};

#[test]
fn no_fill_is_stored_until_every_change_has_closed() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["SET k old", "CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATE k OPEN b 1h"]);
    c.expect("CACHE.INVALIDATE k OPEN a 1h", "0");
    c.expect("CACHE.INSPECT k", "*open 2*");
    c.all(["SET k v", "DEL k", "CACHE.INVALIDATE k CLOSE a", "CACHE.INVALIDATE k CLOSE unknown"]);
    assert_eq!(fill(&mut c, "k", ""), Reply::Nil);
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.call("CACHE.INVALIDATE k CLOSE b");
    c.expect(&format!("CACHE.SETJITTER k old 1h TOKEN {token}"), "nil");
    assert_eq!(fill(&mut c, "k", ""), STORED);
    assert_eq!((c.stat("cache_changes_open"), c.stat("cache_changes_bytes")), (0, 0));
}

#[test]
fn a_change_whose_writer_dies_closes_by_itself_and_removes_what_was_written_meanwhile() {
    let server = Server::start();
    let mut c = server.client();
    c.all([
        "MULTI",
        "CACHE.INVALIDATE k OPEN a 20ms",
        "CACHE.INVALIDATETAG t OPEN a 20ms",
        "CACHE.INVALIDATE kept OPEN a 20ms KEEP",
        "MSET k old kept new",
        "CACHE.SETJITTER page old 1h TAGS 1 t",
        "EXEC",
    ]);
    c.wait_for_stat("cache_changes_timed_out", 3);
    c.expect("CACHE.MFRESH k page kept", "[nil nil new]");
    assert_eq!(fill(&mut c, "k", "TAGS 1 t"), STORED);
}

#[test]
fn readers_share_loads_meanwhile_and_stale_outdates_them() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATETAG t STALE 1h OPEN a 1h"]);
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiters = [(); 3].map(|()| server.park("CACHE.GETLOCK k 1h WAIT 1h"));
    c.expect(&format!("CACHE.SETJITTER k first 1h TOKEN {token}"), "nil");
    c.expect(&format!("CACHE.SETJITTER k second 1h TOKEN {}", waiters[0].receive_lock()), "nil");
    waiters[1..].iter_mut().for_each(|waiter| _ = waiter.expect_reply("[hit second nil]"));
    assert_eq!(fill(&mut c, "page", "TAGS 1 t"), Reply::Int(0));
    c.expect("CACHE.GET page", "[stale row nil]");
}

#[test]
fn a_write_through_is_stored_only_if_its_change_was_the_only_one() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.INVALIDATE k OPEN a 1h");
    c.expect("CACHE.SETJITTER k a 1h 0 CLOSE a", "3600000");
    c.expect("CACHE.FRESH k", "a");
    c.expect("CACHE.SETJITTER k a 1h 0 CLOSE a", "nil");
    c.expect("CACHE.FRESH k", "nil");
    for order in [["a", "b"], ["b", "a"]] {
        c.all(["CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATE k OPEN b 1h"]);
        for id in order {
            c.expect(&format!("CACHE.LOGICALSET k {id} 1h CLOSE {id}"), "nil");
        }
        c.expect("EXISTS k", "0");
    }
    c.all(["CACHE.INVALIDATE k OPEN a 1h", "DEL k", "CACHE.INVALIDATE k OPEN a 1h"]);
    c.expect("CACHE.SETNULL k CLOSE a", "nil");
    assert_eq!(c.stat("cache_changes_open"), 0);
}

#[test]
fn with_lag_a_write_through_is_refused_for_a_change_before_its_open_too() {
    let server = Server::start();
    let mut c = server.client();
    let others = ["DEL k", "CACHE.INVALIDATETAG t", "CACHE.FENCE k", "FLUSHALL"];
    c.expect("CACHE.FENCE other", "OK");
    let_pass(&mut c, 20);
    c.all(["DEL other", "CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATE k OPEN a 1h"]);
    c.expect("CACHE.SETJITTER k v 1h 0 CLOSE a LAG 10ms TAGS 1 t", "3600000");
    for other in others {
        let_pass(&mut c, 520);
        c.all(["MULTI", other, "CACHE.INVALIDATE k OPEN a 1h", "EXEC"]);
        // The view goes by the first OPEN, and not by one that prolongs it.
        let_pass(&mut c, 520);
        c.call("CACHE.INVALIDATE k OPEN a 1h");
        c.expect("CACHE.SETJITTER k v 1h 0 CLOSE a LAG 500ms TAGS 1 t", "nil");
    }
    assert_eq!(c.stat("cache_changes_open"), 0);
}

#[test]
fn lag_is_not_rounded_up_to_take_in_the_previous_write_through() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.FENCE other", "OK");
    for _ in 0..100 {
        // This comes between two writes, and takes longer than their lag.
        c.call("DEBUG SLEEP 0.0002");
        c.call("CACHE.INVALIDATE k OPEN a 1h");
        c.expect("CACHE.SETJITTER k v 1h 0 CLOSE a LAG 0.1ms", "3600000");
    }
    let began = Instant::now();
    c.all(["DEL k", "CACHE.INVALIDATE k OPEN a 1h"]);
    let lag = began.elapsed().as_secs_f64();
    c.expect(&format!("CACHE.SETJITTER k v 1h 0 CLOSE a LAG {lag}"), "nil");
}

#[test]
fn keep_leaves_the_value_and_voids_the_round() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.INVALIDATE k OPEN a 1h KEEP", "SET k new"]);
    c.call("CACHE.INVALIDATE k CLOSE a KEEP");
    c.expect("CACHE.FRESH k", "new");
    c.call("CACHE.INVALIDATE other OPEN a 1h KEEP");
    let token = c.lock("CACHE.GETLOCK other 1h");
    c.call("CACHE.INVALIDATE other CLOSE a KEEP");
    c.expect(&format!("CACHE.SETJITTER other old 1h TOKEN {token}"), "nil");
}

#[test]
fn past_the_limit_changes_are_coarse_and_still_refuse_fills() {
    let server = Server::with("cache.maxmemory-changes 64kb");
    let mut c = server.client();
    c.pipeline((0..5000).map(|n| format!("CACHE.INVALIDATE k{n} OPEN a 1h")));
    assert!(c.stat("cache_changes_coarse") > 4000);
    for n in (0..5000).step_by(50) {
        assert_eq!(fill(&mut c, &format!("k{n}"), ""), Reply::Nil);
    }
}

#[test]
fn a_change_stays_open_on_a_replica_in_an_aof_and_across_a_restart() {
    let mut primary = Server::with("appendonly yes");
    let follower = primary.replica();
    let mut c = primary.client();
    c.all(["CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATETAG t OPEN a 1h"]);
    c.all(["CACHE.INVALIDATE done OPEN a 1h", "CACHE.INVALIDATE done CLOSE a"]);
    let check = |server: &Server| {
        let mut c = server.client();
        c.wait_for_stat("cache_changes_open", 2);
        c.expect("REPLICAOF NO ONE", "OK");
        assert_eq!(fill(&mut c, "k", ""), Reply::Nil);
        assert_eq!(fill(&mut c, "page", "TAGS 1 t"), Reply::Nil);
        assert_eq!(fill(&mut c, "done", ""), STORED);
    };
    primary.sync(&follower);
    check(&follower);
    check(&primary.replica());
    check(&from_aof(&primary));
    for preamble in ["yes", "no"] {
        c.configure("aof-use-rdb-preamble", preamble);
        primary.rewrite_aof();
        check(&from_aof(&primary));
    }
    primary = Server::start();
    primary.client().all(["CACHE.INVALIDATE k OPEN a 1h", "CACHE.INVALIDATETAG t OPEN a 1h"]);
    primary.restart();
    check(&primary);
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h TAGS 1 k");
    let long = format!("OPEN {} 1s", "x".repeat(65));
    let mistakes = [
        ("OPEN", "OPEN"),
        ("OPEN a", "OPEN"),
        ("OPEN a 0", "OPEN"),
        ("OPEN a 61m", "OPEN"),
        (&long, "1 to 64 bytes"),
        ("CLOSE", "CLOSE"),
        ("OPEN a 1s CLOSE a", "cannot be combined"),
        ("KEEP", "KEEP"),
    ];
    assert_mistakes(&mut c, "CACHE.INVALIDATE k", &mistakes);
    assert_mistakes(&mut c, "CACHE.INVALIDATETAG k", &mistakes);
    assert_mistakes(&mut c, "CACHE.SETJITTER k v 1h", &[("CLOSE a NX", "cannot be combined")]);
    assert_eq!(c.stat("cache_changes_open"), 0);
}
