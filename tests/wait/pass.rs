//! `UNLOCK ... PASS`: for a while, callers load a key side by side.

use std::collections::HashSet;

use crate::support::gates::{assert_gate, gated};
use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server, wait_until};

const LOCK: &str = "CACHE.GETLOCK k 1h";
const WAIT: &str = "CACHE.GETLOCK k 1h WAIT 1h";

/// Takes the lock on `k`, and gives it up with a pass.
#[track_caller]
fn pass(c: &mut Client, window: &str) {
    let token = c.lock(LOCK);
    c.expect(&format!("CACHE.UNLOCK k {token} PASS {window}"), "1");
}

fn inspect(c: &mut Client, field: &str) -> i64 {
    c.call("CACHE.INSPECT k").field(field).int()
}

fn is_passing(c: &mut Client) -> bool {
    c.call("CACHE.INSPECT k").matches("* pass-ms *")
}

#[track_caller]
fn assert_the_lock_is_exclusive(c: &mut Client) {
    c.lock(LOCK);
    c.expect(LOCK, "[busy nil nil]");
    assert!(!is_passing(c));
}

#[test]
fn fifty_waiters_on_a_result_that_is_not_to_be_cached_all_load_at_once() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock(LOCK);
    let waiters = [(); 50].map(|()| server.park(WAIT));
    c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    let tokens = HashSet::from(waiters.map(|mut waiter| waiter.receive_lock()));
    assert_eq!(tokens.len(), 50);
    for token in tokens {
        c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    }
    let counts = ["cache_locks_granted", "cache_busy", "cache_waiters", "cache_locks_run_out"];
    assert_eq!(counts.map(|name| c.stat(name)), [51, 0, 0, 0]);
    c.expect("CACHE.GET k", "[miss nil nil]");
}

#[test]
fn every_locking_read_gets_a_token_without_waiting() {
    let server = Server::start();
    let mut c = server.client();
    pass(&mut c, "1h");
    for read in [WAIT, "CACHE.LOGICALGET k", "CACHE.BLOOMGET k filter item"] {
        c.expect(read, "[miss nil <token>]");
    }
    c.expect("CACHE.MGETLOCK k", "[[miss nil <token>]]");
    c.expect("CACHE.GETLOCK k 1m WITHTTL", "[miss nil <token> 60000]");
    c.expect("CACHE.FRESH k", "nil");
    assert_eq!(c.stat("cache_waits"), 0);
}

#[test]
fn any_token_of_a_pass_may_fill_and_the_first_fill_ends_it() {
    let server = Server::start();
    let mut c = server.client();
    for winner in 0..3 {
        pass(&mut c, "1h");
        let tokens = [(); 3].map(|()| c.lock(LOCK));
        c.expect(&format!("CACHE.LOGICALSET k row 1h 0 TOKEN {}", tokens[winner]), "3600000");
        for token in tokens {
            c.expect(&format!("CACHE.SETJITTER k other 1h TOKEN {token}"), "nil");
            c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "0");
        }
        c.expect(LOCK, "[hit row nil]");
        c.expect("CACHE.INVALIDATE k STALE 1h", "1");
        assert_the_lock_is_exclusive(&mut c);
        c.expect("DEL k", "1");
    }
}

#[test]
fn an_invalidation_fences_every_token_of_a_pass() {
    let server = Server::start();
    let mut c = server.client();
    for (invalidation, reply, left) in [
        ("DEL k", "nil", "[miss nil nil]"),
        ("CACHE.INVALIDATE k", "nil", "[miss nil nil]"),
        ("CACHE.INVALIDATE k STALE 1h", "0", "[stale old nil]"),
    ] {
        pass(&mut c, "1h");
        let tokens = [(); 2].map(|()| c.lock(LOCK));
        c.expect(invalidation, "1");
        c.expect(&format!("CACHE.SETJITTER k old 1h TOKEN {}", tokens[0]), reply);
        c.expect(&format!("CACHE.SETJITTER k old 1h TOKEN {}", tokens[1]), "nil");
        c.expect("CACHE.GET k", left);
        assert_the_lock_is_exclusive(&mut c);
        c.expect("DEL k", "1");
    }
}

#[test]
fn any_token_of_a_pass_may_renew_unlock_or_extend_it() {
    let server = Server::with("cache.late-fill-ms 0");
    let mut c = server.client();
    pass(&mut c, "10m");
    let [renewing, unlocking, passing, _latest] = [(); 4].map(|()| c.lock("CACHE.GETLOCK k 10m"));
    c.expect(&format!("CACHE.RENEW k {renewing} 30m"), "1");
    assert!(inspect(&mut c, "round-ms") > 600_000);
    c.expect(&format!("CACHE.UNLOCK k {unlocking}"), "1");
    assert!((1..=600_000).contains(&inspect(&mut c, "pass-ms")));
    c.expect(&format!("CACHE.UNLOCK k {passing} PASS 1h"), "1");
    assert!(inspect(&mut c, "pass-ms") > 1_800_000);
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {renewing}"), "3600000");
}

#[test]
fn a_backoff_wins_over_a_pass() {
    let server = Server::start();
    let mut c = server.client();
    pass(&mut c, "1h");
    let [failing, passing, filling] = [(); 3].map(|()| c.lock(LOCK));
    c.expect(&format!("CACHE.UNLOCK k {failing} FAILED 1h"), "1");
    c.expect(WAIT, "[shed nil nil]");
    c.expect(&format!("CACHE.UNLOCK k {passing} PASS 1h"), "1");
    c.expect(WAIT, "[shed nil nil]");
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {filling}"), "3600000");
}

#[test]
fn after_its_window_the_lock_is_exclusive_again_and_the_key_goes() {
    let server = Server::with("cache.late-fill-ms 0");
    let mut c = server.client();
    pass(&mut c, "1ms");
    c.eventually("EXISTS k", "0");

    c.configure("cache.late-fill-ms", "3600000");
    pass(&mut c, "1ms");
    let_pass(&mut c, 2);
    assert_the_lock_is_exclusive(&mut c);
}

#[test]
fn a_load_that_outlasts_the_window_still_reports_back_and_fills() {
    let server = Server::with("cache.late-fill-ms 0");
    let mut c = server.client();
    let token = c.lock(LOCK);
    let replies =
        atomically(&mut c, [&format!("CACHE.UNLOCK k {token} PASS 1s"), LOCK, LOCK, LOCK]);
    let [renewing, passing, filling] = [1, 2, 3].map(|n| replies[n][2].text());
    wait_until("the pass is over", || !is_passing(&mut c));
    c.expect(&format!("CACHE.RENEW k {renewing} 1h"), "1");
    // Otherwise loads that are slower than the window would go back to running one by one.
    c.expect(&format!("CACHE.UNLOCK k {passing} PASS 1h"), "1");
    (0..2).for_each(|_| _ = c.lock(LOCK));
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {filling}"), "3600000");
}

#[test]
fn the_window_defaults_to_its_setting_and_zero_is_a_plain_unlock() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CONFIG GET cache.pass-ms", "[cache.pass-ms 1000]");
    pass(&mut c, "0");
    c.expect("EXISTS k", "0");

    c.configure("cache.pass-ms", "600000");
    pass(&mut c, "");
    assert!((500_000..=600_000).contains(&inspect(&mut c, "pass-ms")));
    c.expect("CONFIG SET cache.pass-ms 3600001", "-ERR *");
}

#[test]
fn a_bad_window_or_a_token_that_is_not_the_holders_changes_nothing() {
    let server = Server::start();
    let mut c = server.client();
    let replaced = c.lock("CACHE.GETLOCK k 1ms");
    let token = c.lock(WAIT);
    let foreign = c.lock("CACHE.GETLOCK other 1h");
    let before = c.call("DEBUG DIGEST");
    for window in ["61", "61m", "-1", "soon"] {
        c.expect(&format!("CACHE.UNLOCK k {token} PASS {window}"), &format!("-ERR *'{window}'*"));
    }
    for options in ["PASS FAILED", "FAILED 1s PASS 1s", "PASS 1s PASS 1s", "PASS 1s 1s"] {
        c.expect(&format!("CACHE.UNLOCK k {token} {options}"), "-ERR *");
    }
    for token in [&replaced, &foreign] {
        c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "0");
    }
    c.expect(&format!("CACHE.UNLOCK missing {token} PASS 1h"), "0");
    assert_eq!(c.call("DEBUG DIGEST"), before);

    c.expect(&format!("CACHE.UNLOCK k {token} pass 60"), "1");
    c.expect(&format!("CACHE.RENEW k {foreign}"), "0");
    c.expect(&format!("CACHE.UNLOCK k {foreign} FAILED"), "0");
}

#[test]
fn a_caller_with_a_value_to_serve_gets_the_ordinary_exclusive_refresh() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["SET k old", "CACHE.INVALIDATE k STALE 1h"]);
    pass(&mut c, "1h");
    c.expect("CACHE.LOGICALGET k 1h", "[stale old <token>]");
    c.expect("CACHE.LOGICALGET k 1h", "[stale old nil]");
    // To GETLOCK a stale value is nothing to serve.
    (0..2).for_each(|_| _ = c.expect(LOCK, "[miss nil <token>]"));

    let early = "CACHE.GETLOCK k 1h EARLY 2h";
    c.expect("SET k row EX 3600", "OK");
    let token = c.lock(early);
    c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    c.expect(LOCK, "[hit row nil]");
    c.expect(early, "[hit row <token>]");
    c.expect(early, "[hit row nil]");
}

#[test]
fn the_tokens_of_a_pass_go_through_the_gate_to_which_a_pass_is_a_success() {
    let (server, mut c) = gated("* concurrency=2 trip=1% min-loads=1");
    let token = c.lock(LOCK);
    let [mut first, mut second, mut third] = [(); 3].map(|()| server.park(WAIT));
    // The waiters come first, even when the newcomer follows in the same transaction.
    let replies = atomically(&mut c, [&format!("CACHE.UNLOCK k {token} PASS 1h"), LOCK]);
    assert!(replies[1].matches("[* nil nil]"), "{replies}");
    let tokens = [first.receive_lock(), second.receive_lock()];
    third.expect_reply("[shed nil nil]");
    assert_gate(&mut c, "in-flight 2, granted 3");
    for token in tokens {
        c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
    }
    assert_gate(&mut c, "in-flight 0, failed 0, breaker closed");
}

#[test]
fn the_waiters_of_a_pass_take_their_turns_in_a_gates_queue() {
    let (server, mut c) = gated("* concurrency=1 queue=10");
    let mut token = c.lock(LOCK);
    let waiters = [(); 4].map(|()| server.park(WAIT));
    for (mut waiter, left) in waiters.into_iter().zip([3, 2, 1, 0]) {
        c.expect(&format!("CACHE.UNLOCK k {token} PASS 1h"), "1");
        token = waiter.receive_lock();
        assert_gate(&mut c, &format!("in-flight 1, queued {left}, shed 0"));
    }
}

#[test]
fn renewing_a_token_of_a_pass_extends_its_load_at_the_gate() {
    let (_server, mut c) = gated("* concurrency=2");
    pass(&mut c, "1h");
    let [token, _latest] = ["10m", "1h"].map(|ttl| c.lock(&format!("CACHE.GETLOCK k {ttl}")));
    c.expect(&format!("CACHE.RENEW k {token} 1h"), "1");
    assert!(c.expect("CACHE.GETLOCK k WITHTTL", "[shed nil nil *]")[3].int() > 600_000);
}

#[test]
fn a_failure_with_a_pass_is_counted_and_lets_the_waiters_load_side_by_side() {
    let (server, mut c) = gated("* concurrency=10");
    let token = c.lock(LOCK);
    let mut waiters = [(); 3].map(|()| server.park(WAIT));
    c.expect(&format!("CACHE.UNLOCK k {token} FAILED 1s PASS"), "-ERR *unless the backoff is 0");
    c.expect(&format!("CACHE.UNLOCK k {token} FAILED 0 PASS 1h"), "1");
    waiters.iter_mut().for_each(|waiter| _ = waiter.receive_lock());
    assert_gate(&mut c, "in-flight 3, failed 1");
}

#[test]
fn drop_also_removes_the_value_of_a_row_that_has_gone() {
    let server = Server::start();
    let mut c = server.client();
    for (how, left) in [("PASS 1ms", "[stale old nil]"), ("PASS 1ms DROP", "[miss nil nil]")] {
        c.all(["SET k old", "CACHE.INVALIDATE k STALE 1h"]);
        let token = c.lock(LOCK);
        c.expect(&format!("CACHE.UNLOCK k {token} DROP"), "-ERR DROP needs PASS");
        c.expect(&format!("CACHE.UNLOCK k {token} {how}"), "1");
        c.expect("CACHE.GET k", left);
    }
}
