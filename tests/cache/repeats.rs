//! `CACHE.INVALIDATE ... AGAIN`, the delayed double delete.

use std::fs;

use crate::support::scenes::{let_pass, race_a_held_repeat};
use crate::support::{Server, wait_until};

#[test]
fn a_repeat_removes_what_was_written_in_between_and_outlives_its_client() {
    let server = Server::start();
    let story = [
        "MULTI",
        "CACHE.INVALIDATE hard AGAIN 20ms",
        "CACHE.INVALIDATE soft STALE 1h AGAIN 20ms",
        "CACHE.INVALIDATE reused AGAIN 20ms",
        "MSET hard old soft old",
        "LPUSH reused x",
        "SELECT 1",
        "SET hard elsewhere",
        "EXEC",
    ];
    server.client().all(story);
    let mut c = server.client();
    c.wait_for_stat("cache_repeats_fired", 3);
    c.expect("CACHE.MGET hard soft", "[[miss nil nil] [stale old nil]]");
    c.expect("LLEN reused", "1");
    c.call("SELECT 1");
    c.expect("GET hard", "elsewhere");
    assert_eq!((c.stat("cache_repeats_pending"), c.stat("cache_repeats_bytes")), (0, 0));
}

#[test]
fn of_overlapping_repeats_the_earliest_and_the_latest_stay() {
    let server = Server::start();
    let mut c = server.client();
    c.call("MULTI");
    c.pipeline(
        ["30m", "1h", "10ms", "20m"].map(|delay| format!("CACHE.INVALIDATE k AGAIN {delay}")),
    );
    c.all(["SET k old", "CACHE.INSPECT k"]);
    c.expect("EXEC", "* repeats 2 *");
    c.eventually("EXISTS k", "0");
    assert_eq!(c.stat("cache_repeats_pending"), 1);
}

#[test]
fn nothing_fires_during_a_write_pause() {
    let server = Server::with("appendonly yes");
    let mut c = server.client();
    race_a_held_repeat(&mut c, "k");
    let_pass(&mut c, 100);
    c.expect("GET k", "old");
    c.call("CLIENT UNPAUSE");
    c.eventually("EXISTS k", "0");
}

#[test]
fn a_replica_fires_nothing_until_it_is_promoted_even_if_it_joined_during_the_delay() {
    let mut primary = Server::start();
    let early = primary.replica();
    let mut p = primary.client();
    p.call("CACHE.INVALIDATE far AGAIN 1h");
    let late = primary.replica();
    late.client().wait_for_stat("cache_repeats_pending", 1);
    race_a_held_repeat(&mut p, "k");
    primary.sync(&early);
    primary.sync(&late);
    primary.kill();
    for replica in [early, late] {
        let mut r = replica.client();
        let_pass(&mut r, 100);
        r.expect("GET k", "old");
        r.call("REPLICAOF NO ONE");
        r.eventually("EXISTS k", "0");
        assert_eq!(r.stat("cache_repeats_pending"), 1);
    }
}

#[test]
fn a_fired_repeat_is_forgotten_by_replicas_and_the_aof() {
    let mut primary = Server::with("appendonly yes");
    let replica = primary.replica();
    primary.client().call("CACHE.INVALIDATE k AGAIN 1ms");
    primary.client().wait_for_stat("cache_repeats_fired", 1);
    primary.client().call("SET k new");
    primary.sync(&replica);
    assert_eq!(replica.client().stat("cache_repeats_pending"), 0);
    primary.restart();
    let mut c = primary.client();
    assert_eq!((c.stat("cache_repeats_pending"), c.stat("cache_repeats_fired")), (0, 0));
    c.expect("GET k", "new");
}

#[test]
fn a_restart_in_the_middle_of_the_delay_keeps_the_repeat_where_the_server_can() {
    // The configuration, whether the AOF is rewritten, and the oldest server that keeps the repeat.
    let cases = [
        ("appendonly yes", false, Some((7, 0))),
        ("", false, Some((7, 2))),
        ("appendonly yes", true, Some((7, 2))),
        ("appendonly yes\naof-use-rdb-preamble no", true, None),
    ];
    for (config, rewrite, since) in cases {
        let mut server = Server::with(config);
        let kept = since.is_some_and(|since| server.version() >= since);
        let mut c = server.client();
        // The pause holds the short repeat back until the server has gone.
        let story = [
            "MULTI",
            "CACHE.INVALIDATE k AGAIN 1ms",
            "CACHE.INVALIDATE k AGAIN 1h",
            "SET k old",
            "CLIENT PAUSE 600000 WRITE",
            "EXEC",
        ];
        c.all(story);
        if rewrite {
            server.rewrite_aof();
        }
        server.restart();
        let mut c = server.client();
        c.eventually("GET k", if kept { "nil" } else { "old" });
        assert_eq!(c.stat("cache_repeats_pending"), i64::from(kept), "{config}");
    }
}

#[test]
fn with_nothing_pending_and_no_native_key_the_rdb_loads_without_the_module() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.INVALIDATE gone AGAIN 1ms", "CACHE.SETJITTER k v 1h"]);
    c.wait_for_stat("cache_repeats_pending", 0);
    c.expect("SAVE", "OK");
    let mut plain = Server::prepare_without_module("");
    fs::copy(server.dir().join("dump.rdb"), plain.dir().join("dump.rdb")).unwrap();
    plain.launch();
    plain.client().expect("GET k", "v");
}

#[test]
fn a_million_repeats_fire_in_slices_and_their_memory_is_reported_and_returned() {
    const REPEATS: i64 = 1_000_000;
    let server = Server::with("busy-reply-threshold 600000");
    let mut c = server.client();
    let script =
        "for n = 1, ARGV[1] do redis.call('CACHE.INVALIDATE', 'product:' .. n, 'AGAIN', '1ms') end";
    let before = c.stat("used_memory");
    c.call("MULTI");
    c.call_args(["EVAL", script, "0", &REPEATS.to_string()]);
    c.all(["CLIENT PAUSE 600000 WRITE", "EXEC"]);
    assert_eq!(c.stat("cache_repeats_pending"), REPEATS);
    let (reported, used) = (c.stat("cache_repeats_bytes"), c.stat("used_memory") - before);
    assert!(
        (used * 8 / 10..used * 12 / 10).contains(&reported),
        "reported {reported}, used {used}"
    );

    c.call("CLIENT UNPAUSE");
    let mut answered_midway = 0;
    wait_until("all have fired", || {
        let pending = c.stat("cache_repeats_pending");
        answered_midway += i32::from((1..REPEATS).contains(&pending));
        pending == 0
    });
    assert!(answered_midway > 0);
    assert!(c.stat("used_memory") - before < used / 100);
}

#[test]
fn a_replica_whose_full_sync_fails_keeps_its_repeats_with_its_keys() {
    let primary = Server::start();
    let replica = primary.replica();
    primary.client().call("CACHE.INVALIDATE k AGAIN 1h");
    primary.sync(&replica);
    let slow = Server::with("rdb-key-save-delay 10000\nrdbcompression no");
    slow.client().call("DEBUG POPULATE 10000 key 20000");
    let mut r = replica.client();
    r.all([
        "CONFIG SET repl-diskless-load swapdb loading-process-events-interval-bytes 1024",
        &format!("REPLICAOF 127.0.0.1 {}", slow.port),
    ]);
    r.wait_for_stat("loading", 1);
    slow.client().all(["CONFIG SET repl-diskless-sync-delay 3600", "CLIENT KILL TYPE replica"]);
    r.wait_for_stat("loading", 0);
    assert_eq!(r.stat("cache_repeats_pending"), 1);
}

#[test]
fn a_long_schedule_reaches_a_new_replica_without_overflowing_its_buffer() {
    let primary = Server::with("client-output-buffer-limit replica 4mb 0 0");
    let mut p = primary.client();
    p.call("DEBUG POPULATE 1000");
    p.pipeline((0..100_000).map(|n| format!("CACHE.INVALIDATE product:{n} AGAIN 1h")));
    let replica =
        Server::with(&format!("key-load-delay 1000\nreplicaof 127.0.0.1 {}", primary.port));
    replica.client().wait_for_stat("cache_repeats_pending", 100_000);
    assert_eq!(p.stat("sync_full"), 1);
}
