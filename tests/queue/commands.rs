//! `CACHE.WB*` on a real server.

use crate::support::{Client, Reply, Server};

/// Claims one key, and returns its sequence.
#[track_caller]
fn claim(c: &mut Client, lock_ttl: &str, expected: &str) -> i64 {
    c.expect(&format!("CACHE.WBCLAIM q 1 {lock_ttl}"), &format!("[[{expected} *]]"))[0][2].int()
}

#[test]
fn writes_coalesce_and_an_ack_turns_the_key_into_a_cached_value() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.expect("CACHE.WBINCRBY q likes 1", "nil");
    c.expect("DBSIZE", "0");
    c.call("CACHE.SETJITTER likes 10 60");
    c.pipeline((0..1000).map(|_| "CACHE.WBINCRBY q likes 1".into()));
    c.expect("CACHE.WBSET q title new", "OK");
    c.expect("GET likes", "1010");
    c.expect("TTL likes", "-1");
    c.expect(
        "CACHE.INSPECT q",
        "{type queue, backlog 2, claimed 0, oldest-ms *, sequence *, waiters 0}",
    );
    c.eventually("CACHE.INSPECT q", "* oldest-ms 2*");

    let batch = c.expect("CACHE.WBCLAIM q 10 1h", "[[likes 1010 *] [title new *]]");
    c.expect("CACHE.WBCLAIM q 10", "[]");
    assert_eq!(c.stat("cache_wb_backlog"), 2);
    c.expect(&format!("CACHE.WBACK q 1000 likes {} title {}", batch[0][2], batch[1][2]), "2");
    assert!((900..=1100).contains(&c.call("TTL likes").int()));
    c.expect("CACHE.INSPECT q", "{type queue, backlog 0, claimed 0, oldest-ms 0, *");
    assert_eq!(c.stat("cache_wb_backlog"), 0);
}

#[test]
fn a_newer_write_stays_dirty_and_an_unacknowledged_claim_returns() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.WBSET q k 1");
    let first = claim(&mut c, "1h", "k 1");
    c.call("CACHE.WBSET q k 2");
    c.expect("CACHE.WBCLAIM q 1", "[]");
    c.expect(&format!("CACHE.WBACK q 60 k {first}"), "0");
    c.expect("TTL k", "-1");
    let second = claim(&mut c, "1ms", "k 2");
    assert!(second > first);
    c.expect("CACHE.WBCLAIM q 1 1h WAIT 1h", &format!("[[k 2 {second}]]"));
    c.expect(&format!("CACHE.WBACK q 60 k {first}"), "0");
    c.expect("CACHE.WBCLAIM q 1", "[]");
    c.expect(&format!("CACHE.WBACK q 60 k {second} k {second}"), "1");
}

#[test]
fn deleting_or_refilling_a_dirty_counter_loses_no_increment() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.WBSET q k 5");
    c.call("DEL k");
    c.expect("CACHE.WBINCRBY q k 1", "6");
    c.call("SET k 0");
    c.expect("CACHE.WBINCRBY q k -2", "4");

    // A reader that began loading before the flush must not store the old row after it.
    c.call("DEL k");
    let token = c.lock("CACHE.GETLOCK k 1h");
    let sequence = claim(&mut c, "1h", "k 4");
    c.expect(&format!("CACHE.WBACK q 60 k {sequence}"), "1");
    c.expect(&format!("CACHE.SETJITTER k 0 60 TOKEN {token}"), "nil");
}

#[test]
fn only_a_fresh_value_is_a_base_for_an_increment() {
    let server = Server::start();
    let mut c = server.client();
    let keys = [
        "CACHE.LOGICALSET fresh 1 1h",
        "SET stale 1",
        "CACHE.INVALIDATE stale STALE 1h",
        "CACHE.SETNULL null",
        "CACHE.GETLOCK locked",
    ];
    c.all(keys);
    for (key, reply) in [("fresh", "2"), ("stale", "nil"), ("null", "nil"), ("locked", "nil")] {
        c.expect(&format!("CACHE.WBINCRBY q {key} 1"), reply);
    }
}

#[test]
fn a_refused_write_changes_neither_key_nor_queue() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["SET text abc", "CACHE.WBSET q big 9223372036854775807", "CACHE.WBSET q real 1.5"]);
    let before = c.call("DEBUG DIGEST");
    c.expect("CACHE.WBINCRBY other text 1", "-ERR value is not an integer*");
    c.expect("CACHE.WBINCRBY q real 1", "-ERR value is not an integer*");
    c.expect("CACHE.WBINCRBY q big 1", "-ERR *overflow");
    c.expect("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru", "OK");
    c.expect("CACHE.WBSET q k v", "-ERR *allkeys*");
    c.expect("CONFIG SET maxmemory 1 maxmemory-policy noeviction", "OK");
    c.expect("CACHE.WBSET q k v", "-OOM *");
    c.expect("CACHE.WBINCRBY q big -1", "-OOM *");
    assert_eq!(c.call("DEBUG DIGEST"), before);

    let sequence = claim(&mut c, "1h", "big *");
    c.expect(&format!("CACHE.WBACK q 60 big {sequence}"), "1");
    c.expect("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru", "OK");
    c.expect("CACHE.WBSET q k v", "OK");
}

#[test]
fn waiting_workers_get_writes_in_turn() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.WBCLAIM q 1 WAIT 10ms", "[]");
    let mut first = server.park("CACHE.WBCLAIM q 5 1h WAIT 1h");
    let mut second = server.park("CACHE.WBCLAIM q 5 1h WAIT 1h");
    c.call("CACHE.WBSET q k 1");
    let sequence = first.expect_reply("[[k 1 *]]")[0][2].int();
    c.call("CACHE.WBSET q k 2");
    assert_eq!(c.stat("cache_waiters"), 1);
    c.expect(&format!("CACHE.WBACK q 60 k {sequence}"), "0");
    second.expect_reply("[[k 2 *]]");
}

#[test]
fn with_appendfsync_always_a_kill_loses_no_acknowledged_write() {
    let mut server = Server::with("appendonly yes\nappendfsync always");
    let mut c = server.client();
    c.call("SET k 0");
    let mut stream = server.client();
    (0..2000).for_each(|_| stream.send("CACHE.WBINCRBY q k 1"));
    let mut acknowledged = stream.receive().int();
    server.kill();
    while let Ok(Reply::Int(count)) = stream.try_receive() {
        acknowledged = count;
    }
    server.launch();
    let mut c = server.client();
    let pending = c.call("CACHE.WBCLAIM q 1")[0][1].int();
    assert!((acknowledged..=2000).contains(&pending));
    assert_eq!(c.call("GET k").int(), pending);
}

#[test]
fn memory_usage_tells_the_truth_and_the_backlog_follows_copies_and_deletes() {
    let server = Server::start();
    let mut c = server.client();
    c.pipeline((0..50_000).map(|n| format!("CACHE.WBSET q post:{n}:likes {n}")));
    let before = c.stat("used_memory");
    c.expect("COPY q copy", "1");
    let (reported, used) = (c.call("MEMORY USAGE copy").int(), c.stat("used_memory") - before);
    assert!(
        (used * 8 / 10..used * 12 / 10).contains(&reported),
        "reported {reported}, used {used}"
    );
    assert_eq!(c.stat("cache_wb_backlog"), 100_000);
    c.expect("UNLINK q copy", "2");
    c.wait_for_stat("cache_wb_backlog", 0);
}
