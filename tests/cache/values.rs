//! What is stored and what is served: jitter, logical expiry, null markers, batches.

use std::collections::BTreeSet;

use crate::support::{Reply, Server};

#[test]
fn a_value_with_only_a_ttl_is_an_ordinary_string() {
    let server = Server::start();
    let mut c = server.client();
    for write in ["CACHE.SETJITTER k 12 60", "CACHE.LOGICALSET k 12 60 STALE 0", "SET k 12 EX 60"] {
        c.call(write);
        c.expect("CACHE.LOGICALGET k", "[hit 12 nil]");
        c.expect("TYPE k", "string");
        c.expect("INCR k", "13");
        assert!((30_000..=66_000).contains(&c.call("PTTL k").int()));
    }
}

#[test]
fn overwriting_a_string_changes_nothing_that_shared_its_bytes() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = primary.client();
    // An integer, an embedded string, a plain one, and one too long to be copied in place.
    for length in [0, 1, 20, 100, 100_000] {
        let [old, new] = ["1", "2"].map(|digit| digit.repeat(length));
        c.call_args(["MSET", "k", &old, "twin", &old]);
        c.call_args(["CACHE.SETJITTER", "k", &new, "60"]);
        c.all(["DEL k", "MULTI"]);
        // Until EXEC ends, a new key shares its value with the command that awaits the replica.
        c.call_args(["CACHE.SETJITTER", "k", &old, "1h"]);
        c.call("COPY k copy REPLACE");
        c.call("GET k");
        c.call_args(["CACHE.SETJITTER", "k", &new, "60"]);
        assert_eq!(c.call("EXEC")[2].text(), old);
        let values = c.call("MGET k twin copy");
        assert_eq!([0, 1, 2].map(|n| values[n].text()), [&new, &old, &old].map(String::as_str));
        assert!((1..=66_000).contains(&c.call("PTTL k").int()));
        c.call_args(["CACHE.WBSET", "queue", "k", &old]);
        c.expect("PTTL k", "-1");
        primary.sync(&replica);
        assert_eq!(replica.client().call("DEBUG DIGEST"), c.call("DEBUG DIGEST"));
    }
}

#[test]
fn jitter_is_always_positive_and_in_range() {
    let server = Server::with("cache.jitter-percent 50");
    let mut c = server.client();
    let cases = [
        ("1ms 0", 1..=1),
        ("1ms 10%", 1..=1),
        ("1ms 3ms", 1..=4),
        ("0.0001 100%", 1..=2),
        ("1 1%", 1000..=1010),
        ("1 0.005s", 1000..=1005),
        ("10ms", 10..=15),
    ];
    for (arguments, range) in cases {
        let replies = c.pipeline((0..500).map(|_| format!("CACHE.SETJITTER k v {arguments}")));
        let drawn: BTreeSet<_> = replies.iter().map(Reply::int).collect();
        assert_eq!(drawn, range.collect(), "{arguments}");
    }
    let drawn = c.call("CACHE.SETJITTER k v 1h 100d").int();
    assert!((0..60_000).contains(&(drawn - c.call("PTTL k").int())));
}

#[test]
fn a_logical_value_is_fresh_then_stale_then_gone() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.LOGICALSET k v 1h 0", "3600000");
    assert!(c.expect("CACHE.GET k WITHTTL", "[hit v nil *]")[3].int() > 3_500_000);
    c.expect("PTTL k", "-1");

    c.call("CACHE.LOGICALSET k v 1ms 0");
    c.eventually("CACHE.GET k WITHTTL", "[stale v nil -1]");
    c.expect("CACHE.VALUE k", "nil");
    c.expect("CACHE.GETLOCK k 1m WITHTTL", "[miss nil <token> 60000]");
    c.expect("CACHE.LOGICALGET k WAIT 1h", "[stale v nil]");

    // Lengthening the key's life changes neither deadline.
    c.all(["MULTI", "CACHE.LOGICALSET k v 10ms 0 STALE 10ms", "PERSIST k", "EXEC"]);
    c.eventually("CACHE.GET k WITHTTL", "[miss nil nil 0]");
    c.call("CACHE.LOGICALSET k v 10ms 0 STALE 10ms");
    c.eventually("DBSIZE", "0");
}

#[test]
fn null_the_empty_string_and_any_other_bytes_stay_distinct() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.expect("CACHE.SETNULL k 10m 0", "600000");
    assert!(c.expect("CACHE.GETLOCK k EARLY 1h WITHTTL", "[absent nil nil *]")[3].int() > 500_000);
    assert!((60_000..=66_000).contains(&c.call("CACHE.SETNULL k").int()));
    let key: &[u8] = b"\0\xff\r\n key";
    for value in [&b""[..], b"\0", b"nil", b"\r\n+OK\r\n\xff", &[7; 3_000_000]] {
        for command in ["CACHE.SETJITTER", "CACHE.LOGICALSET"] {
            c.call_args([command.as_bytes(), key, value, b"60"]).int();
            assert_eq!(c.call_args([b"CACHE.GETLOCK", key, b"EARLY", b"1h"])[1].bytes(), value);
            assert_eq!(c.call_args([b"CACHE.VALUE", key]).bytes(), value);
        }
    }
}

#[test]
fn nx_writes_only_to_a_missing_key() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.SETJITTER k first 60 0 nx", "60000");
    c.lock("CACHE.GETLOCK locked");
    for key in ["k", "locked"] {
        c.expect(&format!("CACHE.LOGICALSET {key} second 60 NX STALE 5"), "nil");
        c.expect(&format!("CACHE.SETNULL {key} NX"), "nil");
    }
    c.expect("GET k", "first");
}

#[test]
fn overlapping_batches_get_an_answer_per_key() {
    let server = Server::start();
    let (mut a, mut b) = (server.client(), server.resp3_client());
    a.all(["SET hit v", "CACHE.SETNULL null", "LPUSH list x"]);
    let first = a.expect(
        "CACHE.MGETLOCK x hit list x y",
        "[[miss nil <token>] [hit v nil] -WRONGTYPE * [busy nil nil] [miss nil <token>]]",
    );
    b.expect(
        "CACHE.MGETLOCK z y null x",
        "[[miss nil <token>] [busy nil nil] [absent nil nil] [busy nil nil]]",
    );
    a.call("DEL x");
    let fills = [
        format!("CACHE.SETJITTER x 1 60 0 TOKEN {}", first[0][2]),
        format!("CACHE.SETJITTER y 2 60 0 TOKEN {}", first[4][2]),
    ];
    assert_eq!(a.pipeline(fills), [Reply::Nil, Reply::Int(60_000)]);
    b.expect("CACHE.MGET x list y z", "[[miss nil nil] -WRONGTYPE * [hit 2 nil] [miss nil nil]]");
    for (status, count) in
        [("hit", 2), ("miss", 5), ("busy", 3), ("absent", 1), ("stale", 0), ("shed", 0)]
    {
        assert_eq!(a.stat(&format!("cache_{status}")), count, "{status}");
    }
}

#[test]
fn looking_at_a_key_takes_nothing() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.expect("CACHE.INSPECT k", "nil");
    c.call("CACHE.LOGICALSET k value 1ms 0");
    c.eventually("CACHE.GET k", "[stale value nil]");
    c.expect(
        "CACHE.INSPECT k",
        "{type entry, state stale, size 5, fresh-ms 0, gone-ms -1, lock-ms 0, round-ms 0, outdated 0, \
         backoff-ms 0, repeats 0, waiters 0}",
    );
    c.lock("CACHE.LOGICALGET k 1h");
    let _waiter = server.park("CACHE.GETLOCK k WAIT 1h");
    let inspected = c.expect("CACHE.INSPECT k", "* waiters 1}");
    assert!(inspected.field("lock-ms").int() > 3_500_000 && !inspected.matches("*<token>*"));
    c.call("SET s 12345");
    c.expect("CACHE.INSPECT s", "{type string, state fresh, size 5, fresh-ms -1, gone-ms -1, *");
}

#[test]
fn plain_get_reads_entries_only_while_the_setting_is_on() {
    let server = Server::with("cache.plain-get yes");
    let mut c = server.client();
    let keys = [
        "CACHE.LOGICALSET fresh v 1h",
        "CACHE.SETNULL null",
        "CACHE.GETLOCK locked",
        "SET string s",
        "LPUSH list x",
    ];
    c.all(keys);
    for (key, reply) in [
        ("fresh", "v"),
        ("null", "nil"),
        ("locked", "nil"),
        ("string", "s"),
        ("list", "-WRONGTYPE*"),
    ] {
        c.expect(&format!("get {key}"), reply);
    }
    assert_eq!(
        c.call_args(["EVAL", "return redis.call('GET', KEYS[1])", "1", "fresh"]).text(),
        "v"
    );
    c.all(["MULTI", "GET fresh"]);
    c.expect("EXEC", "[v]");
    for (setting, reply) in
        [("no", "-WRONGTYPE*"), ("yes", "v"), ("yes", "v"), ("no", "-WRONGTYPE*")]
    {
        c.configure("cache.plain-get", setting);
        c.expect("GET fresh", reply);
    }
}

#[test]
fn with_memory_full_values_are_served_and_locks_released_but_not_granted() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["SET hit v EX 100", "CACHE.LOGICALSET stale v 1ms 0"]);
    let token = c.lock("CACHE.GETLOCK locked 1h");
    c.configure("maxmemory", "1");
    c.expect("CACHE.GETLOCK hit EARLY 1h", "[hit v nil]");
    c.eventually("CACHE.LOGICALGET stale", "[stale v nil]");
    c.expect("CACHE.MGETLOCK missing locked", "[-OOM * [busy nil nil]]");
    c.expect(&format!("CACHE.SETJITTER locked v 60 TOKEN {token}"), "-OOM *");
    c.expect(&format!("CACHE.UNLOCK locked {token}"), "1");
    c.expect("CACHE.INVALIDATE hit STALE 10", "1");
    c.expect("CACHE.INVALIDATE stale AGAIN 1", "1");
}

#[test]
fn a_full_cache_that_evicts_still_grants_locks() {
    let server = Server::with("maxmemory 8mb\nmaxmemory-policy volatile-lru");
    let mut c = server.client();
    c.pipeline((0..10_000).map(|n| format!("SETEX k{n} 600 {}", "v".repeat(1000))));
    assert!(c.stat("evicted_keys") > 0);
    for batch in 0..50 {
        let keys: String = (0..100).map(|n| format!(" cold:{batch}:{n}")).collect();
        let answers = c.call(&format!("CACHE.MGETLOCK{keys}"));
        assert!(
            answers.items().iter().all(|answer| answer.matches("[miss nil <token>]")),
            "{answers}"
        );
    }
}
