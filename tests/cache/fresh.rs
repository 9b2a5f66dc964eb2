//! `CACHE.FRESH`: a hit that is only a read.

use crate::support::scenes::atomically;
use crate::support::{Client, Server, wait_until};

/// A server that holds `v` in the string `plain` and in the entry `logical`.
fn with_both_kinds(config: &str) -> (Server, Client) {
    let server = Server::with(config);
    let mut c = server.client();
    c.all(["CACHE.SETJITTER plain v 1h 0", "CACHE.LOGICALSET logical v 1h 0"]);
    (server, c)
}

#[track_caller]
fn assert_both_hit(c: &mut Client) {
    c.expect("CACHE.FRESH plain", "v");
    c.expect("CACHE.FRESH logical", "v");
    c.expect("CACHE.MFRESH plain logical", "[v v]");
}

#[test]
fn only_a_fresh_value_is_returned_and_only_that_is_counted() {
    let server = Server::start();
    let mut c = server.client();
    let cases: [(&[&str], &str); 9] = [
        (&["SET k v"], "v"),
        (&["SET k 42 EX 3600"], "42"),
        (&["CACHE.LOGICALSET k v 1h"], "v"),
        (&["SET k v EX 3600", "CACHE.GETLOCK k 1h EARLY 2h"], "v"),
        (&[], "nil"),
        (&["CACHE.GETLOCK k 1h"], "nil"),
        (&["CACHE.SETNULL k 1h"], "nil"),
        (&["SET k v", "CACHE.INVALIDATE k STALE 1h"], "nil"),
        (&["RPUSH k x"], "-WRONGTYPE *"),
    ];
    let counts = |c: &mut Client| {
        ["hit", "stale", "absent", "miss", "busy", "shed", "locks_granted"]
            .map(|name| c.stat(&format!("cache_{name}")))
    };
    for (setup, reply) in cases {
        atomically(&mut c, ["DEL k"].iter().chain(setup));
        let (mut expected, changes) = (counts(&mut c), c.stat("rdb_changes_since_last_save"));
        c.expect("CACHE.FRESH k", reply);
        let is_hit = matches!(reply, "v" | "42");
        let each = if is_hit { reply } else { "nil" };
        c.expect("CACHE.MFRESH k missing k", &format!("[{each} nil {each}]"));
        expected[0] += 3 * i64::from(is_hit);
        assert_eq!(counts(&mut c), expected, "{setup:?}");
        assert_eq!(c.stat("rdb_changes_since_last_save"), changes, "{setup:?}");
    }
}

#[test]
fn a_value_past_its_logical_expiry_is_nil_though_it_is_still_there() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.expect("CACHE.LOGICALSET k v 1ms 0", "1");
    c.eventually("CACHE.GET k", "[stale v nil]");
    c.expect("CACHE.FRESH k", "nil");
    c.expect("CACHE.MFRESH k", "[nil]");
}

#[test]
fn any_bytes_come_back_as_they_were_written() {
    let server = Server::start();
    let mut c = server.client();
    for write in ["CACHE.SETJITTER", "CACHE.LOGICALSET"] {
        for value in [vec![], b"\0\r\n\xff".repeat(50_000)] {
            c.call_args([write.as_bytes(), b"k\0", &value, b"1h"]);
            assert_eq!(c.call_args(["CACHE.FRESH", "k\0"]).bytes(), value);
        }
    }
}

#[test]
fn a_value_must_stay_fresh_for_longer_than_the_margin() {
    let (_server, mut c) = with_both_kinds("");
    for key in ["plain", "logical"] {
        for (margin, reply) in [("0", "v"), ("90", "v"), ("30m", "v"), ("1h", "nil"), ("7d", "nil")]
        {
            c.expect(&format!("CACHE.FRESH {key} {margin}"), reply);
        }
        // The key's own expiry cuts the freshness short.
        c.expect(&format!("EXPIRE {key} 600"), "1");
        c.expect(&format!("CACHE.FRESH {key} 30m"), "nil");
    }
    assert_eq!(c.stat("cache_hit"), 6);
    c.expect("SET lasting v", "OK");
    c.expect("CACHE.FRESH lasting 3650d", "v");
}

#[test]
fn a_bad_margin_is_an_error_whatever_the_key_holds() {
    let (_server, mut c) = with_both_kinds("");
    for key in ["plain", "logical", "missing"] {
        for margin in ["soon", "-1", "10%", "3651d"] {
            c.expect(&format!("CACHE.FRESH {key} {margin}"), "-ERR *margin*");
        }
        c.expect(&format!("CACHE.FRESH {key} 1s 1s"), "-ERR *");
    }
    assert_eq!(c.stat("cache_hit"), 0);
}

#[test]
fn a_hit_is_served_after_a_failed_bgsave() {
    let (server, mut c) = with_both_kinds("save 3600 1000000");
    // The snapshot cannot be renamed over a folder.
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    c.expect("BGSAVE", "Background*");
    wait_until("the save fails", || c.info("rdb_last_bgsave_status").unwrap() == "err");
    c.expect("CACHE.GETLOCK plain", "-MISCONF *");
    assert_both_hit(&mut c);
}

#[test]
fn a_hit_is_served_with_too_few_replicas_and_with_memory_full() {
    let (_server, mut c) = with_both_kinds("maxmemory-policy noeviction");
    c.configure("min-replicas-to-write", "1");
    c.expect("CACHE.GETLOCK plain", "-NOREPLICAS *");
    assert_both_hit(&mut c);

    c.configure("min-replicas-to-write", "0");
    c.configure("maxmemory", "1");
    c.expect("SET other v", "-OOM *");
    assert_both_hit(&mut c);
}

#[test]
fn a_hit_is_served_during_a_write_pause() {
    let (server, mut c) = with_both_kinds("");
    c.expect("CLIENT PAUSE 600000 WRITE", "OK");
    let _held = server.park("CACHE.GETLOCK plain");
    assert_both_hit(&mut c);
    c.expect("CACHE.FRESH missing", "nil");
}

#[test]
fn a_replica_and_a_read_only_script_serve_a_hit() {
    let (server, mut c) = with_both_kinds("");
    let script = "return redis.call('CACHE.FRESH', KEYS[1])";
    assert!(c.call_args(["EVAL_RO", script, "1", "logical"]).matches("v"));

    let replica = server.replica();
    let mut reader = replica.client();
    assert_both_hit(&mut reader);
    c.expect("CACHE.INVALIDATE logical STALE 1h", "1");
    server.sync(&replica);
    reader.expect("CACHE.FRESH logical", "nil");
}

#[test]
fn a_tracking_client_is_told_when_what_it_read_changes() {
    let (server, mut c) = with_both_kinds("");
    let (mut listener, mut reader) = (server.client(), server.client());
    let id = listener.call("CLIENT ID");
    listener.expect("SUBSCRIBE __redis__:invalidate", "[subscribe *");
    reader.expect(&format!("CLIENT TRACKING ON REDIRECT {id}"), "OK");
    assert_both_hit(&mut reader);
    reader.expect("CACHE.FRESH missing", "nil");
    for (key, write) in [
        ("logical", "CACHE.INVALIDATE logical STALE 1h"),
        ("missing", "CACHE.LOGICALSET missing v 1h"),
        ("plain", "DEL plain"),
    ] {
        c.call(write);
        listener.expect_reply(&format!("[message __redis__:invalidate [{key}]]"));
    }
}

#[test]
fn a_read_aborts_no_watch_and_asks_no_gate() {
    let (server, mut c) = with_both_kinds("cache.gates \"* concurrency=1\"");
    let gates = c.call("CACHE.GATES");
    c.expect("WATCH plain logical missing", "OK");
    assert_both_hit(&mut server.client());
    server.client().expect("CACHE.FRESH missing", "nil");
    assert_eq!(atomically(&mut c, ["CACHE.GATES"])[0], gates);
}
