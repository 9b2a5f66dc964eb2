//! A fill that cannot be stored as fresh still answers the waiters that are older than its token.

use crate::support::gates::assert_gate;
use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server};

const WAIT: &str = "CACHE.GETLOCK k 1h WAIT 1h";

/// Parks each of `reads` on `k`, and only then has a token granted. Returns it, and the waiters.
fn park_before_a_token<const N: usize>(server: &Server, reads: [&str; N]) -> (String, [Client; N]) {
    let mut c = server.client();
    c.call("DEL k");
    let first = c.lock("CACHE.GETLOCK k 1h");
    let mut loader = server.park(WAIT);
    let waiters = reads.map(|read| server.park(read));
    c.expect(&format!("CACHE.UNLOCK k {first}"), "1");
    (loader.receive_lock(), waiters)
}

fn fill(value: &str, token: &str) -> String {
    format!("CACHE.SETJITTER k {value} 1h 0 TOKEN {token}")
}

/// Checks that `count` callers are still parked once the server has had time to answer them.
#[track_caller]
fn assert_still_parked(c: &mut Client, count: i64) {
    let_pass(c, 10);
    assert_eq!(c.stat("cache_waiters"), count);
}

#[test]
fn a_refused_fill_answers_every_kind_of_earlier_waiter_and_stores_nothing() {
    let server = Server::start();
    let mut c = server.client();
    let reads = [
        "CACHE.GETLOCK k WAIT 1h WITHTTL",
        "CACHE.GETLOCK k WAIT 1h EARLY 1h WITHTTL",
        "CACHE.LOGICALGET k WAIT 1h WITHTTL",
        "CACHE.BLOOMGET k filter item WAIT 1h WITHTTL",
    ];
    let mut served = 0;
    for invalidation in ["DEL k", "UNLINK k", "CACHE.INVALIDATE k", "FLUSHALL", "PEXPIRE k 0"] {
        for (write, answer) in [
            ("CACHE.SETJITTER k row 1h", "[hit row nil 0]"),
            ("CACHE.LOGICALSET k row 1h", "[hit row nil 0]"),
            ("CACHE.SETNULL k", "[absent nil nil 0]"),
        ] {
            let (token, waiters) = park_before_a_token(&server, reads);
            let replies = atomically(&mut c, [invalidation, &format!("{write} TOKEN {token}")]);
            assert!(replies[1].matches("nil"), "{invalidation}, {write}: {replies}");
            waiters.into_iter().for_each(|mut waiter| _ = waiter.expect_reply(answer));
            served += 4;
            c.expect("DBSIZE", "0");
            assert_eq!(c.stat("cache_handed_over"), served);
        }
    }
    let counts = ["cache_hit", "cache_absent", "cache_fills_refused", "cache_fills_accepted"];
    assert_eq!(counts.map(|name| c.stat(name)), [40, 20, 15, 0]);
}

#[test]
fn an_outdated_fill_is_a_hit_for_earlier_waiters_and_stale_for_everyone_else() {
    let server = Server::start();
    let mut c = server.client();
    let reads = ["CACHE.GETLOCK k WAIT 1h WITHTTL", "CACHE.LOGICALGET k WAIT 1h WITHTTL"];
    let (token, earlier) = park_before_a_token(&server, reads);
    c.expect("CACHE.INVALIDATE k STALE 1h", "1");
    let [mut strict, mut logical] = [WAIT, reads[1]].map(|read| server.park(read));
    c.expect(&fill("old", &token), "0");
    earlier.into_iter().for_each(|mut waiter| _ = waiter.expect_reply("[hit old nil 0]"));
    strict.receive_lock();
    logical.expect_reply("[stale old nil *]");
    c.expect("CACHE.GET k", "[stale old nil]");
    assert_eq!(c.stat("cache_handed_over"), 2);
}

#[test]
fn an_outdated_fill_that_leaves_no_key_is_handed_over_too() {
    let server = Server::start();
    let mut c = server.client();
    for (window, write, answer) in [
        ("1h", "CACHE.SETNULL k", "[absent nil nil]"),
        ("1ms", "CACHE.SETJITTER k row 1h", "[hit row nil]"),
    ] {
        let (token, [mut waiter]) = park_before_a_token(&server, [WAIT]);
        c.expect(&format!("CACHE.INVALIDATE k STALE {window}"), "1");
        let_pass(&mut c, 2);
        c.expect(&format!("{write} TOKEN {token}"), "0");
        waiter.expect_reply(answer);
        c.expect("EXISTS k", "0");
    }
}

#[test]
fn a_waiter_parked_after_the_token_was_granted_stays_for_the_next_load() {
    let server = Server::start();
    let mut c = server.client();
    let (token, [mut next_loader, mut earlier]) = park_before_a_token(&server, [WAIT; 2]);
    // Its call may follow a commit that the running query does not see.
    let mut later = server.park(WAIT);
    c.expect("DEL k", "1");
    let next_token = next_loader.receive_lock();

    c.expect(&fill("old", &token), "nil");
    earlier.expect_reply("[hit old nil]");
    c.expect(&fill("old", &token), "nil");
    assert_still_parked(&mut c, 1);
    c.expect(&fill("new", &next_token), "3600000");
    later.expect_reply("[hit new nil]");
    assert_eq!(c.stat("cache_handed_over"), 1);
}

#[test]
fn a_waiter_is_answered_within_two_loads_however_often_the_key_is_deleted() {
    let server = Server::start();
    let mut c = server.client();
    let first = c.lock("CACHE.GETLOCK k 1h");
    let mut waiters = [(); 20].map(|()| server.park(WAIT));
    let (loaders, readers) = waiters.split_at_mut(5);
    let mut tokens = vec![];
    for loader in loaders {
        c.expect("DEL k", "1");
        tokens.push(loader.receive_lock());
    }
    // This load was running before any of them came.
    c.expect(&fill("first", &first), "nil");
    assert_still_parked(&mut c, 15);
    c.expect(&fill("second", &tokens[0]), "nil");
    readers.iter_mut().for_each(|reader| _ = reader.expect_reply("[hit second nil]"));
    assert_eq!((c.stat("cache_handed_over"), c.stat("cache_busy")), (15, 0));
}

#[test]
fn two_fills_at_once_each_go_only_to_the_waiters_that_are_older_than_their_token() {
    let server = Server::start();
    let mut c = server.client();
    for older_first in [true, false] {
        let (older, [mut loader, mut before_both]) = park_before_a_token(&server, [WAIT; 2]);
        let mut between = server.park(WAIT);
        c.expect("DEL k", "1");
        let newer = loader.receive_lock();
        let mut after_both = server.park(WAIT);
        let mut lines = ["DEL k".into(), fill("row-1", &older), fill("row-2", &newer)];
        if !older_first {
            lines.swap(1, 2);
        }
        atomically(&mut c, lines);
        before_both.expect_reply("[hit row-* nil]");
        between.expect_reply("[hit row-2 nil]");
        after_both.receive_lock();
    }
}

#[test]
fn an_accepted_fill_that_is_invalidated_at_once_still_answers_earlier_waiters() {
    let server = Server::start();
    let mut c = server.client();
    for invalidation in ["DEL k", "CACHE.INVALIDATE k STALE 1h", "FLUSHALL"] {
        let (token, [mut earlier]) =
            park_before_a_token(&server, ["CACHE.GETLOCK k WAIT 1h WITHTTL"]);
        let mut later = server.park(WAIT);
        assert_eq!(atomically(&mut c, [&fill("row", &token), invalidation])[0].int(), 3_600_000);
        earlier.expect_reply("[hit row nil 0]");
        later.receive_lock();
    }
    assert_eq!(c.stat("cache_handed_over"), 3);
}

#[test]
fn a_waiter_gets_the_keys_own_fresh_value_in_preference() {
    let server = Server::start();
    let mut c = server.client();
    let read = "CACHE.GETLOCK k WAIT 1h WITHTTL";
    let (token, [mut waiter]) = park_before_a_token(&server, [read]);
    atomically(&mut c, ["DEL k", &fill("old", &token), "SET k new"]);
    waiter.expect_reply("[hit new nil -1]");

    let (token, [mut waiter]) = park_before_a_token(&server, [read]);
    c.expect(&fill("row", &token), "3600000");
    assert!(waiter.expect_reply("[hit row nil *]")[3].int() > 0);
    assert_eq!(c.stat("cache_handed_over"), 0);
}

#[test]
fn a_token_that_was_not_granted_for_the_key_hands_over_nothing() {
    let server = Server::start();
    let (mut c, mut other_db) = (server.client(), server.client());
    let (token, [mut oldest, mut next]) = park_before_a_token(&server, [WAIT; 2]);
    other_db.expect("SELECT 1", "OK");
    let of_other_key = c.lock("CACHE.GETLOCK other 1h");
    let of_other_db = other_db.lock("CACHE.GETLOCK k 1h");
    for foreign in [&of_other_key, &of_other_db, &"1".repeat(token.len())] {
        c.expect(&fill("wrong", foreign), "nil");
    }
    c.expect(&format!("CACHE.SETJITTER other wrong 1h TOKEN {token}"), "nil");
    other_db.expect(&fill("wrong", &token), "nil");
    assert_still_parked(&mut c, 2);

    // A round follows its entry through RENAME, but its query was for another row.
    atomically(&mut c, ["RENAME other k", &fill("wrong", &of_other_key), "DEL k"]);
    c.expect(&fill("row", &oldest.receive_lock()), "3600000");
    next.expect_reply("[hit row nil]");
    assert_eq!(c.stat("cache_handed_over"), 0);
}

#[test]
fn a_fill_that_gets_an_error_hands_over_nothing() {
    let server = Server::start();
    let mut c = server.client();
    let (token, [mut waiter]) = park_before_a_token(&server, [WAIT]);
    c.expect(&format!("CACHE.SETJITTER k row soon TOKEN {token}"), "-ERR *");
    c.all(["MULTI", "DEL k", "RPUSH k x", &fill("row", &token), "DEL k"]);
    c.expect("EXEC", "[1 1 -WRONGTYPE * 1]");
    waiter.receive_lock();
    assert_eq!(c.stat("cache_handed_over"), 0);
}

#[test]
fn any_bytes_are_handed_over_and_none_are_replicated() {
    let server = Server::start();
    let replica = server.replica();
    let mut c = server.client();
    for value in [vec![], b"\0\r\n\xff".repeat(250_000)] {
        let (token, [mut next_loader, mut waiter]) = park_before_a_token(&server, [WAIT; 2]);
        c.expect("DEL k", "1");
        next_loader.receive_lock();
        let changes = c.stat("rdb_changes_since_last_save");
        c.call_args([b"CACHE.SETJITTER", &b"k"[..], &value, b"1h", b"TOKEN", token.as_bytes()]);
        assert_eq!(waiter.receive()[1].bytes(), value);
        assert_eq!(c.stat("rdb_changes_since_last_save"), changes);
        server.sync(&replica);
        replica.client().expect("CACHE.GET k", "[miss nil nil]");
    }
}

#[test]
fn a_waiter_whose_permission_is_revoked_is_handed_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let (mut loader, mut revoked) = (server.park(WAIT), server.client());
    revoked.all(["ACL SETUSER u on >password +@all ~*", "AUTH u password"]);
    revoked.send(WAIT);
    c.wait_for_stat("cache_waiters", 2);
    let mut allowed = server.park(WAIT);
    c.expect("DEL k", "1");
    let token = loader.receive_lock();

    atomically(&mut c, ["DEL k", &fill("secret", &token), "ACL SETUSER u resetkeys"]);
    revoked.expect_reply("-NOPERM *");
    allowed.expect_reply("[hit secret nil]");
    assert_eq!(c.stat("cache_handed_over"), 1);
}

#[test]
fn waiters_that_have_left_are_passed_over_and_a_newcomer_takes_no_place_of_theirs() {
    let server = Server::start();
    let mut c = server.client();
    let (token, [gone, mut staying]) = park_before_a_token(&server, [WAIT; 2]);
    drop(gone);
    c.wait_for_stat("cache_waiters", 1);
    let mut newcomer = server.park(WAIT);
    atomically(&mut c, ["DEL k", &fill("old", &token)]);
    staying.expect_reply("[hit old nil]");
    newcomer.receive_lock();

    // The same when nobody is left of those who saw the token granted.
    let (token, [gone]) = park_before_a_token(&server, [WAIT]);
    drop(gone);
    c.wait_for_stat("cache_waiters", 0);
    let mut newcomer = server.park(WAIT);
    atomically(&mut c, ["DEL k", &fill("old", &token)]);
    newcomer.receive_lock();
    assert_eq!(c.stat("cache_handed_over"), 1);
}

#[test]
fn a_hand_over_outlasts_a_write_pause_and_its_loaders_connection() {
    let server = Server::start();
    let (token, [mut waiter]) = park_before_a_token(&server, [WAIT]);
    atomically(&mut server.client(), ["DEL k", &fill("row", &token), "CLIENT PAUSE 600000 WRITE"]);
    let mut c = server.client();
    let_pass(&mut c, 20);
    c.expect("CLIENT UNPAUSE", "OK");
    waiter.expect_reply("[hit row nil]");
}

#[test]
fn waiters_that_a_deletion_has_sent_to_a_gates_queue_are_handed_the_fill() {
    let server = Server::with("cache.gates \"* concurrency=1 queue=10\"");
    let mut c = server.client();
    let (token, waiters) = park_before_a_token(&server, [WAIT; 3]);
    // The voided load keeps the only slot.
    c.expect("DEL k", "1");
    assert_still_parked(&mut c, 3);
    c.expect(&fill("row", &token), "nil");
    waiters.into_iter().for_each(|mut waiter| _ = waiter.expect_reply("[hit row nil]"));
    assert_gate(&mut c, "granted 2, in-flight 0, queued 0, shed 0");
}
