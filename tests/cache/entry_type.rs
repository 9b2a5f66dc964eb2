//! The entry as a citizen of the server: persistence, replication, events, `WATCH` and tracking.

use crate::support::{Client, Reply, Server};

/// One key in each state. Returns the token of `locked`.
fn populate(c: &mut Client) -> String {
    let writes = [
        "CACHE.SETJITTER string v 1h 50%",
        "CACHE.LOGICALSET logical v 1h 50% STALE 1h",
        "CACHE.LOGICALSET forever v 1h 50%",
        "CACHE.SETNULL null 1h 50%",
        "SET early v EX 1000",
        "CACHE.GETLOCK early 1h EARLY 1h",
        "SET outdated v",
        "CACHE.INVALIDATE outdated STALE 1h",
        "CACHE.LOGICALGET outdated 1h",
        "CACHE.INVALIDATE outdated STALE 30m",
        "COPY early copied",
        "PERSIST copied",
    ];
    c.all(writes);
    let failed = c.lock("CACHE.GETLOCK failed");
    c.expect(&format!("CACHE.UNLOCK failed {failed} FAILED 1h"), "1");
    c.lock("CACHE.GETLOCK locked 1h")
}

/// `DEBUG DIGEST` notes only whether a key expires, so the times are added.
fn snapshot(c: &mut Client) -> Vec<Reply> {
    let keys =
        ["string", "logical", "forever", "null", "early", "outdated", "copied", "failed", "locked"];
    c.pipeline(
        keys.map(|key| format!("PEXPIRETIME {key}")).into_iter().chain(["DEBUG DIGEST".into()]),
    )
}

#[test]
fn a_replica_has_the_same_times_and_honours_the_token_once_promoted() {
    let primary = Server::start();
    let replica = primary.replica();
    let (mut p, mut r) = (primary.client(), replica.client());
    let token = populate(&mut p);
    primary.sync(&replica);
    assert_eq!(snapshot(&mut r), snapshot(&mut p));
    r.expect("CACHE.MGET logical null outdated", "[[hit v nil] [absent nil nil] [stale v nil]]");
    r.expect("CACHE.GETLOCK logical", "-READONLY *");
    r.call("REPLICAOF NO ONE");
    r.expect("CACHE.GETLOCK locked", "[busy nil nil]");
    r.expect(&format!("CACHE.SETJITTER locked v 60 0 TOKEN {token}"), "60000");
}

#[test]
fn every_state_survives_a_restart() {
    for (config, rewrite) in
        [("", false), ("appendonly yes", false), ("appendonly yes\naof-use-rdb-preamble no", true)]
    {
        let mut server = Server::with(config);
        let token = populate(&mut server.client());
        let before = snapshot(&mut server.client());
        if rewrite {
            server.rewrite_aof();
        }
        server.restart();
        assert_eq!(snapshot(&mut server.client()), before, "{config}");
        server.client().expect(&format!("CACHE.SETJITTER locked v 60 0 TOKEN {token}"), "60000");
    }
}

#[test]
fn a_copy_is_equal_and_independent_and_memory_usage_counts_the_value() {
    let server = Server::start();
    let mut c = server.client();
    c.call(&format!("CACHE.LOGICALSET k {} 1h", "x".repeat(10_000)));
    assert!((10_000..13_000).contains(&c.call("MEMORY USAGE k").int()));
    c.expect("COPY k copy", "1");
    let digests = c.call("DEBUG DIGEST-VALUE k copy");
    assert_eq!(digests[0], digests[1]);
    c.call("CACHE.INVALIDATE k STALE 1h");
    c.expect("CACHE.GET copy", "[hit x* nil]");
    assert_ne!(c.call("DEBUG DIGEST-VALUE k")[0], digests[0]);
}

#[test]
fn a_logical_entry_takes_at_most_48_bytes_more_than_a_string() {
    let server = Server::start();
    let mut c = server.client();
    let value = "x".repeat(100);
    c.call(&format!("SET a {value} EX 100"));
    c.call(&format!("CACHE.LOGICALSET b {value} 100 STALE 100"));
    assert!(c.call("MEMORY USAGE b").int() <= c.call("MEMORY USAGE a").int() + 48);
}

#[test]
fn changes_are_published_as_keyspace_events() {
    let server = Server::with("notify-keyspace-events KA");
    let (mut c, mut subscriber) = (server.client(), server.client());
    subscriber.call("SUBSCRIBE __keyspace@0__:k");
    let token = c.lock("CACHE.GETLOCK k 1h");
    let story = [
        "CACHE.GETLOCK k",
        "CACHE.RENEW k T 1h",
        "CACHE.UNLOCK k T FAILED",
        "CACHE.SETJITTER k v 60",
        "CACHE.INVALIDATE k STALE 60",
        "CACHE.SETNULL k",
        "CACHE.INVALIDATE k",
    ];
    c.pipeline(story.map(|line| line.replace(" T ", &format!(" {token} "))));
    for event in [
        "cache.lock",
        "cache.renew",
        "cache.unlock",
        "set",
        "expire",
        "cache.invalidate",
        "cache.set",
        "del",
    ] {
        subscriber.expect_reply(&format!("[message * {event}]"));
    }
}

#[test]
fn refreshing_an_entry_is_not_published_as_a_new_key() {
    let server = Server::with("notify-keyspace-events Kdn");
    let (mut c, mut subscriber) = (server.client(), server.client());
    subscriber.call("SUBSCRIBE __keyspace@0__:k");
    c.all(["CACHE.LOGICALSET k short 60", "CACHE.LOGICALSET k longer 60"]);
    for event in ["new", "cache.set", "cache.set"] {
        subscriber.expect_reply(&format!("[message * {event}]"));
    }
    c.expect("CACHE.GET k", "[hit longer nil]");
}

#[test]
fn an_answer_without_a_token_replicates_nothing_and_aborts_no_watch() {
    let server = Server::start();
    let (mut c, mut watcher) = (server.client(), server.client());
    populate(&mut c);
    let changes = c.stat("rdb_changes_since_last_save");
    watcher.call("WATCH string logical null outdated failed locked missing");
    let harmless = [
        "CACHE.MGETLOCK string logical null outdated failed locked",
        "CACHE.LOGICALGET outdated WITHTTL",
        "CACHE.GETLOCK locked WAIT 1ms",
        "CACHE.SETJITTER locked v 60 TOKEN dead",
        "CACHE.SETJITTER string v 60 NX",
        "CACHE.UNLOCK missing dead",
        "CACHE.INVALIDATE missing",
        "CACHE.INVALIDATE outdated STALE 1d",
    ];
    c.all(harmless);
    watcher.call("MULTI");
    watcher.expect("EXEC", "[]");
    assert_eq!(c.stat("rdb_changes_since_last_save"), changes);

    watcher.all(["WATCH missing", "MULTI"]);
    c.lock("CACHE.GETLOCK missing");
    watcher.expect("EXEC", "nil");
}

#[test]
fn cache_get_is_tracked_for_client_side_caching() {
    let server = Server::start();
    let (mut c, mut reader, mut listener) = (server.client(), server.client(), server.client());
    reader.expect(&format!("CLIENT TRACKING on REDIRECT {}", listener.call("CLIENT ID")), "OK");
    listener.call("SUBSCRIBE __redis__:invalidate");
    c.all(["CACHE.LOGICALSET a v 1h", "CACHE.LOGICALSET b v 1h"]);
    reader.call("CACHE.MGET a b");
    c.all(["CACHE.GETLOCK a", "CACHE.INVALIDATE b STALE 5"]);
    listener.expect_reply("[message __redis__:invalidate [b]]");
}

#[test]
fn a_hit_is_one_lookup() {
    let server = Server::start();
    let mut c = server.client();
    c.all([
        "SET a v",
        "CACHE.LOGICALSET b v 1h",
        "CONFIG RESETSTAT",
        "CACHE.GETLOCK a",
        "CACHE.LOGICALGET b",
    ]);
    assert_eq!((c.stat("keyspace_hits"), c.stat("keyspace_misses")), (2, 0));
}

#[test]
fn a_refresh_leaves_a_hot_key_hot_for_lfu_eviction() {
    let server = Server::with("maxmemory-policy volatile-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    let mut c = server.client();
    c.call("SET k v EX 100");
    c.pipeline((0..100).map(|_| "GET k".into()));
    let token = c.lock("CACHE.GETLOCK k EARLY 1h");
    assert!(c.call("OBJECT FREQ k").int() > 100);
    c.all([&format!("CACHE.SETJITTER k v 60 TOKEN {token}")]);
    assert!(c.call("OBJECT FREQ k").int() > 100);
}
