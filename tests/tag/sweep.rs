//! The work after an invalidation, and the memory that tags take and give back.

use super::{hold_the_sweep, wait_for_the_sweep};
use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server, wait_until};

const KEYS: i64 = 20_000;

/// Each key has one tag in common with all, one with nine others, and one of its own.
fn populate(c: &mut Client, ttl: &str) {
    let write = |n| format!("CACHE.SETJITTER k{n} v {ttl} 0 TAGS 3 all ten:{} one:{n}", n / 10);
    c.pipeline((0..KEYS).map(write));
}

#[test]
fn a_write_pause_holds_the_sweep_and_not_the_invalidation() {
    let server = Server::with("appendonly yes");
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
    hold_the_sweep(&mut c, ["CACHE.INVALIDATETAG t"]);
    let_pass(&mut c, 100);
    c.expect("CACHE.GET k", "[miss nil nil]");
    c.expect("EXISTS k", "1");
    assert_eq!((c.stat("cache_tag_sweeps_pending"), c.stat("cache_tag_swept")), (1, 0));
    c.call("CLIENT UNPAUSE");
    c.eventually("EXISTS k", "0");
    wait_for_the_sweep(&mut c);
}

#[test]
fn the_reply_comes_before_the_sweep_and_others_are_served_during_it() {
    let server = Server::start();
    let mut c = server.client();
    populate(&mut c, "1h");
    let replies = atomically(&mut c, ["CACHE.INVALIDATETAG all", "DBSIZE", "CACHE.FRESH k7"]);
    assert!(replies.matches(&format!("[OK {KEYS} nil]")), "{replies}");

    // A client that has many commands waiting is served between slices, however slow it is.
    wait_for_the_sweep(&mut c);
    populate(&mut c, "1h");
    let mut lines = vec!["DBSIZE".to_owned(); 20_000];
    lines[0] = "CACHE.INVALIDATETAG all".into();
    c.write(&Client::pack_all(&lines));
    c.expect_reply("OK");
    let midway = lines[1..].iter().filter(|_| (1..KEYS).contains(&c.receive().int())).count();
    assert!(midway > 0);
    c.wait_for_stat("cache_tag_swept", 2 * KEYS);
}

#[test]
fn tracking_clients_subscribers_and_watchers_are_told() {
    let server = Server::with("notify-keyspace-events KEA");
    let mut c = server.client();
    for (options, event) in [("", "del"), ("STALE 1h", "cache.invalidate")] {
        let [mut reader, mut tracker, mut subscriber] = [(); 3].map(|()| server.client());
        c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
        reader.expect(&format!("CLIENT TRACKING on REDIRECT {}", tracker.call("CLIENT ID")), "OK");
        tracker.call("SUBSCRIBE __redis__:invalidate");
        subscriber.call("SUBSCRIBE __keyspace@0__:k");
        reader.all(["CACHE.GET k", "WATCH k", "MULTI", "PING"]);
        c.call(&format!("CACHE.INVALIDATETAG t {options}"));
        tracker.expect_reply("[message __redis__:invalidate [k]]");
        subscriber.expect_reply(&format!("[message * {event}]"));
        reader.expect("EXEC", "nil");
    }
}

#[test]
fn tags_and_their_memory_go_with_their_keys_however_those_go() {
    let primary = Server::with("cache.tag-history-ms 1\nhz 100\nrepl-backlog-size 16kb");
    let replica = primary.replica();
    replica.client().expect("CONFIG SET cache.tag-history-ms 1 repl-backlog-size 16kb", "OK");
    let mut c = primary.client();
    // The first pass leaves the buffers and tables that a server keeps for good.
    let mut at_rest = None;
    for (ttl, removal) in [
        ("1h", "FLUSHALL SYNC"),
        ("1h", "CACHE.INVALIDATETAG all"),
        ("1h", "CACHE.INVALIDATETAG all STALE 1ms"),
        ("1h", "FLUSHALL ASYNC"),
        ("1h", "DEL k#"),
        ("1h", "UNLINK k#"),
        ("1h", "SET k# v PX 1"),
        ("1h", "CACHE.SETJITTER k# v 1ms"),
        ("1ms", "PING"),
    ] {
        println!("{ttl}, {removal}");
        populate(&mut c, ttl);
        if ttl == "1h" {
            assert_eq!(c.stat("cache_tags"), 1 + KEYS / 10 + KEYS);
        }
        let times = if removal.contains('#') { KEYS } else { 1 };
        c.pipeline((0..times).map(|n| removal.replace('#', &n.to_string())));
        c.eventually("DBSIZE", "0");
        primary.sync(&replica);
        let memory = [&primary, &replica].map(|server| {
            let mut c = server.client();
            for gauge in ["cache_tags", "cache_tag_sweeps_pending", "cache_tag_history"] {
                c.wait_for_stat(gauge, 0);
            }
            server.memory()
        });
        for (server, at_rest) in [&primary, &replica].iter().zip(at_rest.get_or_insert(memory)) {
            wait_until("the memory is back", || server.memory() < *at_rest + 10 * KEYS);
        }
    }
}

#[test]
fn a_long_lived_tag_does_not_collect_the_names_of_keys_that_have_gone() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER keeper v 1h TAGS 1 t");
    let mut churn = |keys: std::ops::Range<i64>| {
        for ending in ["DEL @", "RENAME @ last", "CACHE.SETJITTER @ v 1h TAGS 1 u; DEL @"] {
            let story = format!("CACHE.SETJITTER @ v 1h TAGS 1 t; {ending}");
            let stories =
                keys.clone().map(|n| story.replace('@', &format!("{}:{n}", &ending[..1])));
            c.pipeline(stories.flat_map(|s| s.split("; ").map(String::from).collect::<Vec<_>>()));
        }
    };
    churn(0..1000);
    let before = server.memory();
    churn(1000..KEYS);
    wait_until("the memory is back", || server.memory() < before + 10 * KEYS);
}

#[test]
fn invalidations_of_tags_that_no_key_carries_take_bounded_memory() {
    let server = Server::with("maxmemory 20mb");
    let (before, mut c) = (server.memory(), server.client());
    c.pipeline((0..100_000).map(|n| format!("CACHE.INVALIDATETAG unused:{n}")));
    let limit = 20 * 1024 * 1024 / 50;
    assert!((limit / 2..=limit).contains(&c.stat("cache_tag_history_bytes")));
    assert_eq!((c.stat("cache_tags"), c.call("DBSIZE").int()), (0, 0));
    drop(c);
    wait_until("the memory is bounded", || server.memory() < before + 2 * limit);
}

#[test]
fn eviction_makes_room_and_what_stays_is_still_invalidated() {
    let server = Server::with("maxmemory-policy volatile-lru");
    let mut c = server.client();
    c.configure("maxmemory", &(server.memory() + 2_000_000).to_string());
    populate(&mut c, "1h");
    c.configure("maxmemory", "0");
    let kept = c.call("DBSIZE").int();
    assert!((1000..KEYS).contains(&kept), "{kept} keys");
    wait_until("evicted keys have released their tags", || c.stat("cache_tags") <= 2 * kept + 1);
    c.call("CACHE.INVALIDATETAG all");
    c.eventually("DBSIZE", "0");
    c.wait_for_stat("cache_tags", 0);
}

#[test]
fn active_defrag_moves_tagged_keys_and_they_are_still_invalidated() {
    let server = Server::with(
        "hz 100\nactive-defrag-ignore-bytes 1\nactive-defrag-threshold-lower 0\n\
         active-defrag-cycle-min 50\nactive-defrag-cycle-max 75",
    );
    let mut c = server.client();
    populate(&mut c, "1h");
    c.pipeline((0..KEYS).filter(|n| n % 4 != 0).map(|n| format!("DEL k{n}")));
    c.call("CACHE.SETJITTER versioned v 1h VERSION 5 TAGS 1 all");
    let digest = c.call("DEBUG DIGEST");
    let switch = c.call("CONFIG SET activedefrag yes");
    if switch.matches("OK") {
        wait_until("every key has been visited", || {
            c.stat("active_defrag_key_hits") + c.stat("active_defrag_key_misses") > KEYS / 4
        });
        assert!(c.stat("active_defrag_hits") > 0);
    } else {
        // As in Debian's build, which uses the system's jemalloc.
        assert!(switch.matches("-ERR *requires a *server compiled with *"), "{switch}");
    }
    assert_eq!(c.call("DEBUG DIGEST"), digest);
    c.all(["CONFIG SET cache.version-hold-ms 3600000", "CACHE.INVALIDATETAG all"]);
    c.eventually("DBSIZE", "1");
    c.expect("CACHE.GET versioned WITHVERSION", "[miss nil nil 5]");
}

#[test]
fn invalidating_stale_keys_again_replicates_none_of_them() {
    let server = Server::start();
    let mut c = server.client();
    c.pipeline((0..100).map(|n| format!("CACHE.SETJITTER k{n} v 1h TAGS 1 t")));
    for window in ["10m", "10m", "20m"] {
        c.expect(&format!("CACHE.INVALIDATETAG t STALE {window}"), "OK");
        wait_for_the_sweep(&mut c);
        assert_eq!(c.stat("cache_tag_swept"), 100);
    }
    c.expect("CACHE.INVALIDATETAG t", "OK");
    c.eventually("DBSIZE", "0");
}

#[test]
fn a_replica_drops_the_names_that_a_flush_leaves() {
    let primary = Server::with("repl-backlog-size 16kb");
    let (replica, mut c) = (primary.replica(), primary.client());
    replica.client().configure("repl-backlog-size", "16kb");
    c.all(["CACHE.SETJITTER keeper v 1h TAGS 1 t", "SELECT 1"]);
    let (before, padding) = (replica.memory(), "k".repeat(1000));
    for cycle in 0..12 {
        c.pipeline(
            (0..1000).map(|n| format!("CACHE.SETJITTER {cycle}:{n}{padding} v 1h TAGS 1 t")),
        );
        c.expect("FLUSHDB SYNC", "OK");
        primary.sync(&replica);
    }
    wait_until("most of the 12 MB of names are gone", || replica.memory() < before + 5_000_000);
}

#[test]
fn a_name_that_its_tags_would_copy_too_often_is_refused() {
    let server = Server::start();
    let mut c = server.client();
    let tags: String = (0..1000).map(|n| format!(" t{n}")).collect();
    let write = |length| format!("CACHE.SETJITTER {} v 1h 0 TAGS 1000{tags}", "k".repeat(length));
    c.expect(&write(1049), "-ERR *name is too long for so many tags*");
    assert_eq!((c.call("DBSIZE").int(), c.stat("cache_tags")), (0, 0));
    c.expect(&write(1048), "3600000");
}
