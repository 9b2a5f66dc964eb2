//! When a load that says nothing has failed: `timeout=`, and time in which the server was away.

use crate::support::gates::{assert_gate, gated, wait_for_gate};
use crate::support::scenes::let_pass;

#[test]
fn loads_that_outlast_their_locks_keep_their_slots_and_the_breaker_stays_closed() {
    let (_server, mut c) = gated("* concurrency=2 trip=50% min-loads=2 timeout=1h");
    let tokens = ["a", "b"].map(|key| (key, c.lock(&format!("CACHE.GETLOCK {key} 1ms"))));
    for (key, status) in [("a", "busy"), ("b", "busy"), ("c", "shed"), ("d", "shed")].repeat(3) {
        let_pass(&mut c, 10);
        c.expect(&format!("CACHE.GETLOCK {key} 1ms"), &format!("[{status} nil nil]"));
    }
    assert!(c.expect("CACHE.GETLOCK c WITHTTL", "[shed nil nil *]")[3].int() > 3_500_000);
    assert_gate(&mut c, "in-flight 2, granted 2, failed 0");
    for (key, token) in tokens {
        c.expect(&format!("CACHE.SETJITTER {key} v 1h 0 TOKEN {token}"), "3600000");
    }
    assert_gate(&mut c, "in-flight 0, failed 0, breaker closed");
}

#[test]
fn a_silent_load_fails_at_the_later_of_its_timeout_and_its_lock() {
    let (_server, mut c) = gated("* timeout=20ms");
    c.lock("CACHE.GETLOCK long 1h");
    c.lock("CACHE.GETLOCK short 1ms");
    wait_for_gate(&mut c, "failed 1");
    let_pass(&mut c, 100);
    assert_gate(&mut c, "in-flight 1, failed 1");
}

#[test]
fn a_short_renewal_does_not_cut_the_timeout() {
    let (_server, mut c) = gated("* timeout=1h");
    let token = c.lock("CACHE.GETLOCK k 1ms");
    c.expect(&format!("CACHE.RENEW k {token} 1ms"), "1");
    let_pass(&mut c, 100);
    assert_gate(&mut c, "in-flight 1, failed 0");
}

#[test]
fn renewing_a_voided_lock_still_extends_its_load() {
    let (_server, mut c) = gated("* concurrency=1");
    let token = c.lock("CACHE.GETLOCK k 10m");
    c.expect("DEL k", "1");
    c.expect(&format!("CACHE.RENEW k {token} 1h"), "0");
    assert!(c.expect("CACHE.GETLOCK other WITHTTL", "[shed nil nil *]")[3].int() > 600_000);

    // A token that has come back, or that nobody was granted, has no load to extend.
    c.expect(&format!("CACHE.UNLOCK k {token}"), "0");
    for token in ["1".repeat(token.len()), token] {
        c.expect(&format!("CACHE.RENEW k {token} 1h"), "0");
    }
    assert_gate(&mut c, "in-flight 0");
}

#[test]
fn a_rate_goes_on_refilling_while_the_server_is_stalled() {
    let (_server, mut c) = gated("* rate=1");
    c.lock("CACHE.GETLOCK first 1h");
    c.expect("DEBUG SLEEP 1.01", "OK");
    c.lock("CACHE.GETLOCK second");
}

/// Starts two loads with locks of 2 s, and in the same pipeline keeps the server from taking their
/// fills for longer than that. One fills afterwards, and the other stays silent.
fn assert_no_load_fails_during(config: &str, stall: &[&str]) {
    let (_server, mut c) = gated("* trip=50% min-loads=1");
    c.expect(&format!("CONFIG SET {config}"), "OK");
    let mut pipeline = redis::pipe();
    for key in ["filled", "silent"] {
        pipeline.cmd("CACHE.GETLOCK").arg(key).arg("2s");
    }
    pipeline.cmd(stall[0]).arg(&stall[1..]).cmd("SET").arg("after-the-stall").arg("v");
    c.write(&pipeline.get_packed_pipeline());
    let [token, _silent] = [(); 2].map(|()| c.receive_lock());
    (0..2).for_each(|_| _ = c.expect_reply("OK"));

    let_pass(&mut c, 5);
    assert_eq!(c.call("CACHE.INSPECT filled").field("lock-ms").int(), 0);
    c.expect(&format!("CACHE.SETJITTER filled v 1h 0 TOKEN {token}"), "3600000");
    assert_gate(&mut c, "in-flight 1, failed 0, breaker closed");
    wait_for_gate(&mut c, "in-flight 0, failed 1");
}

const LONG_SCRIPT: &str = "
    local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
    local start = now()
    while now() < start + 2200 do end
    return 'OK'";

#[test]
fn a_write_pause_fails_no_load() {
    assert_no_load_fails_during("hz 10", &["CLIENT", "PAUSE", "2200", "WRITE"]);
}

#[test]
fn a_pause_of_all_clients_fails_no_load() {
    assert_no_load_fails_during("hz 10", &["CLIENT", "PAUSE", "2200", "ALL"]);
}

#[test]
fn a_stalled_server_fails_no_load() {
    assert_no_load_fails_during("hz 1", &["DEBUG", "SLEEP", "2.2"]);
}

/// Past the threshold the server runs its event loop again, but only to answer `BUSY`.
#[test]
fn a_long_script_fails_no_load() {
    assert_no_load_fails_during("busy-reply-threshold 100", &["EVAL", LONG_SCRIPT, "0"]);
}
