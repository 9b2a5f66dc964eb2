//! Locks, rounds and fills.

use crate::support::Server;

#[test]
fn one_caller_wins_and_only_its_token_fills() {
    let server = Server::start();
    for mut c in [server.client(), server.resp3_client()] {
        c.call("FLUSHALL");
        let token = c.lock("CACHE.GETLOCK k 1m");
        c.expect("CACHE.GETLOCK k", "[busy nil nil]");
        c.expect("CACHE.SETJITTER k wrong 60 TOKEN nonsense", "nil");
        c.expect(&format!("CACHE.SETJITTER k wrong 60 TOKEN {}", "1".repeat(32)), "nil");
        c.expect(&format!("CACHE.SETJITTER other wrong 60 TOKEN {token}"), "nil");
        server.client().expect(&format!("CACHE.SETJITTER k right 60 0 TOKEN {token}"), "60000");
        c.expect("CACHE.GETLOCK k", "[hit right nil]");
        c.expect("GET k", "right");
        c.expect(&format!("CACHE.SETJITTER k again 60 TOKEN {token}"), "nil");
        c.expect("DBSIZE", "1");
    }
}

#[test]
fn a_key_removed_or_overwritten_while_it_loads_refuses_the_old_row() {
    let server = Server::start();
    let mut c = server.client();
    let refreshes = [
        ("PING", "CACHE.GETLOCK k 1m"),
        ("CACHE.LOGICALSET k v 1ms 0", "CACHE.LOGICALGET k 1m"),
        ("SET k v EX 100", "CACHE.GETLOCK k 1m EARLY 200"),
    ];
    let writes = [
        "DEL k",
        "UNLINK k",
        "SET k new",
        "MSET k new",
        "FLUSHDB",
        "CACHE.INVALIDATE k",
        "CACHE.SETJITTER k new 60",
    ];
    for (prepare, read) in refreshes {
        for write in writes {
            c.call("DEL k");
            c.call(prepare);
            let token = c.eventually(read, "[* <token>]")[2].text();
            c.call(write);
            let before = c.call("DEBUG DIGEST");
            for fill in ["CACHE.SETJITTER k old 60", "CACHE.LOGICALSET k old 60", "CACHE.SETNULL k"]
            {
                c.expect(&format!("{fill} TOKEN {token}"), "nil");
            }
            c.expect(&format!("CACHE.RENEW k {token}"), "0");
            c.expect(&format!("CACHE.UNLOCK k {token} FAILED"), "0");
            assert_eq!(c.call("DEBUG DIGEST"), before, "{read}, then {write}");
        }
    }
    assert_eq!(c.stat("cache_fills_refused"), 63);
    assert_eq!(c.stat("cache_writes_over_lock"), 3);
}

#[test]
fn a_paused_loaders_token_stays_dead_after_refill_eviction_and_a_new_lock() {
    let server = Server::with("maxmemory-policy volatile-lru");
    let mut c = server.client();
    let paused = c.lock("CACHE.GETLOCK k 1ms");
    let next = c.eventually("CACHE.GETLOCK k 1m", "[miss nil <token>]")[2].text();
    c.expect(&format!("CACHE.SETJITTER k new 60 0 TOKEN {next}"), "60000");
    c.configure("maxmemory", "1");
    c.eventually("EXISTS k", "0");
    c.configure("maxmemory", "0");
    c.lock("CACHE.GETLOCK k 1m");
    c.expect(&format!("CACHE.SETJITTER k old 60 TOKEN {paused}"), "nil");
}

#[test]
fn a_loader_slower_than_its_lock_still_fills_but_cannot_free_its_successor() {
    let server = Server::start();
    let mut c = server.client();
    let slow = c.lock("CACHE.GETLOCK k 1ms");
    let successor = c.eventually("CACHE.GETLOCK k 1m", "[miss nil <token>]")[2].text();
    assert_ne!(slow, successor);
    c.expect(&format!("CACHE.UNLOCK k {slow}"), "0");
    c.expect(&format!("CACHE.RENEW k {slow}"), "0");
    c.expect("CACHE.GETLOCK k", "[busy nil nil]");
    c.expect(&format!("CACHE.SETJITTER k first 60 0 TOKEN {slow}"), "60000");
    c.expect(&format!("CACHE.SETJITTER k second 60 TOKEN {successor}"), "nil");
    c.expect("GET k", "first");
    for (field, count) in
        [("locks_granted", 2), ("locks_run_out", 1), ("fills_accepted", 1), ("fills_late", 1)]
    {
        assert_eq!(c.stat(&format!("cache_{field}")), count, "{field}");
    }
}

#[test]
fn the_holder_renews_even_late_but_never_after_it_has_let_go() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1ms");
    c.eventually("CACHE.INSPECT k", "* lock-ms 0 *");
    c.expect(&format!("CACHE.RENEW k {token} 10m"), "1");
    let left = c.expect("CACHE.GETLOCK k WITHTTL", "[busy nil nil *]")[3].int();
    assert!((500_000..=600_000).contains(&left), "{left}");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    c.expect(&format!("CACHE.RENEW k {token}"), "0");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "0");
    c.expect("DBSIZE", "0");
}

#[test]
fn an_abandoned_lock_leaves_no_key() {
    let server = Server::with("cache.late-fill-ms 20");
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 10ms");
    c.eventually("DBSIZE", "0");
    c.expect(&format!("CACHE.SETJITTER k v 60 TOKEN {token}"), "nil");
    assert_eq!(c.stat("cache_locks_run_out"), 1);
}

#[test]
fn an_early_refresh_goes_to_one_caller_and_unlocking_restores_the_string() {
    let server = Server::start();
    let mut c = server.client();
    c.call("SET forever v");
    c.expect("CACHE.GETLOCK forever EARLY 1d WITHTTL", "[hit v nil -1]");
    c.call("SET k v EX 100");
    let expiry = c.call("PEXPIRETIME k");
    c.expect("CACHE.GETLOCK k EARLY 5", "[hit v nil]");
    let token = c.expect("CACHE.GETLOCK k 10m EARLY 200", "[hit v <token>]")[2].text();
    c.expect("CACHE.GETLOCK k EARLY 200", "[hit v nil]");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    c.expect("GET k", "v");
    assert_eq!(c.call("PEXPIRETIME k"), expiry);
}

#[test]
fn a_lock_never_extends_how_long_a_value_is_served() {
    let server = Server::start();
    let mut c = server.client();
    for prepare in [["SET k v PX 200", "PING"], ["CACHE.LOGICALSET k v 1h", "PEXPIRE k 200"]] {
        c.all(["MULTI", prepare[0], prepare[1], "CACHE.LOGICALGET k 1h EARLY 1d", "EXEC"]);
        c.eventually("CACHE.LOGICALGET k", "[busy nil nil]");
    }
}

#[test]
fn a_failure_sheds_callers_with_nothing_to_serve_until_the_backoff_ends() {
    let server = Server::with("cache.backoff-ms 600000");
    let mut c = server.client();
    c.call("CACHE.LOGICALSET k v 1ms 0");
    let token = c.eventually("CACHE.LOGICALGET k", "[stale v <token>]")[2].text();
    c.expect(&format!("CACHE.UNLOCK k {token} FAILED"), "1");
    c.expect("CACHE.LOGICALGET k", "[stale v nil]");
    let left = c.expect("CACHE.GETLOCK k WAIT 1h WITHTTL", "[shed nil nil *]")[3].int();
    assert!((500_000..=600_000).contains(&left), "{left}");

    // A hard delete is final, whatever backoff was in force.
    c.call("DEL k");
    let token = c.expect("CACHE.LOGICALGET k", "[miss nil <token>]")[2].text();
    c.expect(&format!("CACHE.UNLOCK k {token} FAILED 20ms"), "1");
    c.eventually("CACHE.GETLOCK k", "[miss nil <token>]");
}

#[test]
fn the_whole_flow_works_in_a_script_and_neither_scripts_nor_transactions_wait() {
    let server = Server::start();
    let mut c = server.client();
    let script = "local first = redis.call('CACHE.GETLOCK', KEYS[1])
                  local second = redis.call('CACHE.GETLOCK', KEYS[1], 'WAIT', '1h')
                  redis.call('CACHE.SETJITTER', KEYS[1], 'v', 60, 'TOKEN', first[3])
                  return {first[1], second[1], redis.call('CACHE.GETLOCK', KEYS[1])[2]}";
    assert_eq!(c.call_args(["EVAL", script, "1", "k"]).to_string(), "[miss busy v]");
    c.all(["MULTI", "CACHE.GETLOCK m", "CACHE.GETLOCK m WAIT 1h"]);
    c.expect("EXEC", "[[miss nil <token>] [busy nil nil]]");
}
