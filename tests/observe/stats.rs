//! Counts by family, and the busiest keys.

use crate::support::scenes::{assert_mistakes, let_pass};
use crate::support::{Client, Reply, Server};

fn family(c: &mut Client, name: &[u8]) -> Reply {
    let all = c.call("CACHE.STATS");
    let found = all.items().iter().find(|family| family.field("family").bytes() == name);
    found.unwrap_or_else(|| panic!("no such family in {all}")).clone()
}

/// `expected` is written as in `"hit 2, miss 1"`.
#[track_caller]
fn assert_counts(c: &mut Client, name: &str, expected: &str) {
    let family = family(c, name.as_bytes());
    let names = expected.split(", ").map(|pair| pair.split(' ').next().unwrap());
    let found: Vec<_> = names.map(|name| format!("{name} {}", family.field(name))).collect();
    assert_eq!(found.join(", "), expected);
}

#[test]
fn every_answer_counts_in_its_keys_family_and_they_add_up_to_info() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.all(["SET a:1 v", "SET {t}a:2 v", "CACHE.SETNULL a:3", "SET b:1 v"]);
    c.all([
        "CACHE.INVALIDATE b:1 STALE 1h",
        "CACHE.FRESH a:1",
        "CACHE.FRESH a:9",
        "CACHE.VALUE a:1",
    ]);
    c.call("CACHE.MGET {t}a:2 a:3 b:1 b:2");
    let token = c.lock("CACHE.GETLOCK b:2 1h");
    c.expect("CACHE.MGETLOCK b:2 a:1", "[[busy *] [hit *]]");
    let mut waiter = server.park("CACHE.GETLOCK b:2 WAIT 1h");
    c.call(&format!("CACHE.UNLOCK b:2 {token} FAILED 1h"));
    waiter.expect_reply("[shed nil nil]");
    assert_counts(&mut c, "a", "hit 3, stale 0, absent 1, miss 0, loads 0");
    assert_counts(&mut c, "b", "hit 0, stale 1, miss 2, busy 1, shed 1, loads 1, waits 1");
    let all = c.call("CACHE.STATS");
    for status in ["hit", "stale", "absent", "miss", "busy", "shed"] {
        let sum: i64 = all.items().iter().map(|family| family.field(status).int()).sum();
        assert_eq!(sum, c.stat(&format!("cache_{status}")), "{status}");
    }
    c.expect("CACHE.STATS reset", "OK");
    c.expect("CACHE.STATS", "[]");
    c.expect("CACHE.TOP", "[]");
    assert_eq!(c.stat("cache_hit"), 3);
}

#[test]
fn each_way_in_which_a_load_ends_counts_once() {
    let server = Server::start();
    let mut c = server.client();
    for (name, steps, expected) in [
        ("a", "CACHE.SETJITTER @ v 1h TOKEN $", "filled 1, no-row 0"),
        ("b", "CACHE.SETNULL @ TOKEN $", "filled 1, no-row 1"),
        (
            "c",
            "CACHE.INVALIDATE @ STALE 1h; CACHE.SETJITTER @ v 1h TOKEN $",
            "filled 0, outdated 1",
        ),
        ("d", "DEL @; CACHE.SETJITTER @ v 1h TOKEN $", "filled 0, refused 1"),
        ("e", "CACHE.UNLOCK @ $; CACHE.UNLOCK @ $", "unlocked 1"),
        ("f", "CACHE.UNLOCK @ $ PASS; CACHE.UNLOCK @ $", "passed 1, unlocked 0"),
        ("g", "DEL @; CACHE.UNLOCK @ $ FAILED; CACHE.UNLOCK @ $ FAILED", "failed 1"),
    ] {
        let key = format!("{name}:1");
        let token = c.lock(&format!("CACHE.GETLOCK {key} 1h"));
        c.pipeline(steps.split("; ").map(|step| step.replace('@', &key).replace('$', &token)));
        assert_counts(&mut c, name, &format!("loads 1, ran-out 0, {expected}"));
        assert_eq!(family(&mut c, name.as_bytes()).field("load-ms").field("inf").int(), 1);
    }
    c.expect("CACHE.LOADS", "[]");
}

#[test]
fn a_load_that_outlasts_its_lock_is_timed_in_full_and_so_is_a_wait() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK slow:1 1ms");
    let_pass(&mut c, 5);
    c.lock("CACHE.GETLOCK slow:1 1h");
    let mut waiter = server.park("CACHE.GETLOCK slow:1 WAIT 1h");
    let_pass(&mut c, 30);
    c.call(&format!("CACHE.SETJITTER slow:1 v 1h TOKEN {token}"));
    waiter.expect_reply("[hit v nil]");
    assert_counts(&mut c, "slow", "loads 2, ran-out 1, filled 1, waits 1");
    let slow = family(&mut c, b"slow");
    for times in ["load-ms", "wait-ms"] {
        assert!(slow.field(times).matches("[1 0 2 0 5 0 10 0 25 0 * inf 1]"), "{slow}");
        assert!(slow.field(&format!("{times}-sum")).int() > 25);
    }
}

#[test]
fn there_are_at_most_256_families_of_any_bytes_and_the_rest_are_other() {
    let server = Server::start();
    let mut c = server.client();
    let odd = b"\xff\r\n\0\"} x";
    c.call_args([&b"CACHE.GET"[..], &[&odd[..], b":1"].concat()]);
    c.pipeline((0..1000).map(|n| format!("CACHE.GET odd{n}")));
    assert_eq!(c.call("CACHE.STATS").items().len(), 257);
    assert_eq!(family(&mut c, odd).field("miss").int(), 1);
    assert_counts(&mut c, "other", "miss 745");
}

#[test]
fn the_setting_names_families_by_their_longest_pattern() {
    let server = Server::with("cache.families \"product:*; product:detail:* {*}user:*\"");
    let mut c = server.client();
    c.call("CACHE.MGET product:1 product:detail:1 product:detail:2 {u1}user:1 order:1");
    for (name, misses) in
        [("product:*", 1), ("product:detail:*", 2), ("{*}user:*", 1), ("other", 1)]
    {
        assert_counts(&mut c, name, &format!("miss {misses}"));
    }
    for (setting, cause) in [("product", "followed by *"), ("a*;a*", "twice"), ("a*b*", "wildcard")]
    {
        c.expect(&format!("CONFIG SET cache.families {setting}"), &format!("-ERR *{cause}*"));
    }
    assert_counts(&mut c, "other", "miss 1");
    c.configure("cache.families", "");
    c.call("CACHE.GET order:1");
    c.expect("CACHE.STATS", "[[family order *]]");
}

#[test]
fn top_finds_the_hot_keys_among_many_that_load_once() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK awaited 1h");
    let _waiters = [(); 30].map(|()| server.park("CACHE.GETLOCK awaited WAIT 1h"));
    for round in 0..20 {
        let token = c.lock("CACHE.GETLOCK churning 1h");
        c.all(["DEL churning", &format!("CACHE.SETJITTER churning v 1h TOKEN {token}")]);
        c.pipeline((0..500).map(|n| format!("CACHE.GETLOCK once:{round}:{n} 1h")));
    }
    c.expect(
        "CACHE.TOP 2",
        "[[key awaited db 0 loads 1 waits 30 refused 0] [key churning db 0 loads 20 waits 0 refused 20]]",
    );
    assert_eq!(c.call("CACHE.TOP").items().len(), 10);
}

#[test]
fn each_mistake_is_named() {
    let server = Server::start();
    let mut c = server.client();
    assert_mistakes(&mut c, "CACHE.STATS", &[("CLEAR", "'CLEAR'*RESET"), ("RESET now", "'now'")]);
    for command in ["CACHE.LOADS", "CACHE.TOP"] {
        let mistakes = [("-1", "count"), ("all", "count"), ("1001", "1000"), ("1 2", "'2'")];
        assert_mistakes(&mut c, command, &mistakes);
        c.expect(&format!("{command} 0"), "[]");
    }
}
