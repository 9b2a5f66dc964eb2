//! Fills that name a tag which was invalidated while they loaded.

use super::{hold_the_sweep, wait_for_the_sweep};
use crate::support::copies::{for_each_copy, restore};
use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Reply, Server};

fn fill(c: &mut Client, key: &str, token: &str) -> Reply {
    c.call(&format!("CACHE.SETJITTER {key} row 1h 0 TOKEN {token} TAGS 2 other t"))
}

#[test]
fn a_fill_is_refused_for_a_tag_that_no_key_carried_yet_and_the_round_closes() {
    let server = Server::start();
    let mut c = server.client();
    for write in ["SETJITTER page v 1h 0", "LOGICALSET page v 1h 0", "SETNULL page 1h 0"] {
        c.call("FLUSHALL");
        let token = c.lock("CACHE.GETLOCK page 1h");
        c.expect("CACHE.INVALIDATETAG row:2", "OK");
        c.expect(&format!("CACHE.{write} TOKEN {token} TAGS 2 row:1 row:2"), "nil");
        c.expect(&format!("CACHE.{write} TOKEN {token} TAGS 1 row:1"), "nil");
        let token = c.lock("CACHE.GETLOCK page 1h");
        c.expect("CACHE.INVALIDATETAG row:3", "OK");
        c.expect(&format!("CACHE.{write} TOKEN {token} TAGS 2 row:1 row:2"), "3600000");
    }
    assert_eq!((c.stat("cache_fills_refused"), c.stat("cache_fills_accepted")), (6, 3));
}

#[test]
fn order_decides_even_within_a_millisecond() {
    let server = Server::start();
    let mut c = server.client();
    for _ in 0..50 {
        let race = ["CACHE.GETLOCK before 1h", "CACHE.INVALIDATETAG t", "CACHE.GETLOCK after 1h"];
        let replies = atomically(&mut c, race);
        assert_eq!(fill(&mut c, "before", &replies[0][2].text()), Reply::Nil);
        assert_eq!(fill(&mut c, "after", &replies[2][2].text()), Reply::Int(3_600_000));
        c.call("DEL after");
    }
}

#[test]
fn with_stale_the_fill_is_outdated_and_lasts_only_the_window() {
    let server = Server::start();
    let mut c = server.client();
    let [value, null] = ["value", "null"].map(|key| c.lock(&format!("CACHE.GETLOCK {key} 1h")));
    c.call("CACHE.INVALIDATETAG t STALE 10m");
    assert_eq!(fill(&mut c, "value", &value), Reply::Int(0));
    let read = c.expect("CACHE.GET value WITHTTL", "[stale row nil *]");
    assert!((1..=600_000).contains(&read[3].int()), "{read}");
    c.expect(&format!("CACHE.SETNULL null TOKEN {null} TAGS 1 t"), "0");
    c.expect("EXISTS null", "0");
    assert_eq!(c.stat("cache_fills_outdated"), 2);
    c.expect("CACHE.LOGICALGET value", "[stale row <token>]");

    c.call("CACHE.INVALIDATETAG other");
    c.expect("CACHE.GET value", "[miss nil nil]");
}

#[test]
fn a_later_stale_does_not_soften_an_earlier_invalidation() {
    let server = Server::start();
    let mut c = server.client();
    for first in ["t", "other", "t STALE 1ms"] {
        let token = c.lock("CACHE.GETLOCK k 1h");
        c.all([&format!("CACHE.INVALIDATETAG {first}"), "CACHE.INVALIDATETAG t STALE 1h"]);
        let_pass(&mut c, 2);
        fill(&mut c, "k", &token);
        c.expect("CACHE.GET k", "[miss nil nil]");
    }
}

#[test]
fn the_round_counts_from_its_first_lock_whatever_comes_between() {
    let server = Server::with("cache.late-fill-ms 3600000");
    let mut c = server.client();
    let slow = c.lock("CACHE.GETLOCK k 1ms");
    c.call("CACHE.INVALIDATETAG t");
    c.eventually("CACHE.GETLOCK k 1h", "[miss nil <token>]");
    assert_eq!(fill(&mut c, "k", &slow), Reply::Nil);

    for between in ["CACHE.RENEW k $ 1h", "CACHE.UNLOCK k $ PASS 1h", "FLUSHDB", "SWAPDB 1 2"] {
        let token = c.lock("CACHE.GETLOCK k 1h");
        c.call("CACHE.INVALIDATETAG t");
        let db = if between == "FLUSHDB" { "SELECT 1" } else { "SELECT 0" };
        c.all([db, &between.replace('$', &token), "SELECT 0"]);
        assert_eq!(fill(&mut c, "k", &token), Reply::Nil, "{between}");
    }
}

#[test]
fn it_holds_when_the_tags_last_key_goes_during_the_load() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER carrier v 1h TAGS 1 t");
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.call("CACHE.INVALIDATETAG t");
    c.wait_for_stat("cache_tags", 0);
    c.call("CACHE.SETJITTER carrier v 1h TAGS 1 t");
    assert_eq!(fill(&mut c, "k", &token), Reply::Nil);
}

#[test]
fn what_the_history_has_forgotten_counts_as_invalidated_but_only_for_tagged_fills() {
    for (limit, value) in [("cache.tag-history-ms", "1"), ("cache.maxmemory-tag-history", "16kb")] {
        let server = Server::with(&format!("{limit} {value}"));
        let mut c = server.client();
        let [tagged, plain] = ["k", "plain"].map(|key| c.lock(&format!("CACHE.GETLOCK {key} 1h")));
        c.call("CACHE.INVALIDATETAG t");
        c.pipeline((0..20_000).map(|n| format!("CACHE.INVALIDATETAG unused:{n}")));
        if value == "1" {
            c.wait_for_stat("cache_tag_history", 0);
        }
        assert!(c.stat("cache_tag_history_bytes") <= 16 * 1024);
        assert_eq!(fill(&mut c, "k", &tagged), Reply::Nil, "{limit}");
        c.expect(&format!("CACHE.SETJITTER plain v 1h 0 TOKEN {plain}"), "3600000");
        let token = c.lock("CACHE.GETLOCK k 1h");
        assert_eq!(fill(&mut c, "k", &token), Reply::Int(3_600_000), "{limit}");
    }
}

#[test]
fn a_key_that_carries_the_tag_needs_no_history() {
    let server = Server::with("cache.maxmemory-tag-history 16kb");
    let mut c = server.client();
    c.all(["CACHE.SETJITTER k v 1h TAGS 1 t", "CACHE.SETJITTER other v 1h TAGS 1 u"]);
    c.all(["RENAME k unswept", "CACHE.INVALIDATETAG t"]);
    c.pipeline((0..20_000).map(|n| format!("CACHE.INVALIDATETAG unused:{n}")));
    c.expect("CACHE.MGET unswept other", "[[miss nil nil] [hit v nil]]");
}

#[test]
fn a_round_from_a_file_or_another_node_costs_one_more_load() {
    let token = std::cell::OnceCell::new();
    let populate = |c: &mut Client| {
        token.get_or_init(|| c.lock("CACHE.GETLOCK k 1h"));
        hold_the_sweep(c, ["CACHE.INVALIDATETAG t"]);
    };
    for_each_copy(populate, |copy| {
        let mut c = copy.client();
        assert_eq!(fill(&mut c, "k", token.get().unwrap()), Reply::Nil);
        let token = c.lock("CACHE.GETLOCK k 1h");
        assert_eq!(fill(&mut c, "k", &token), Reply::Int(3_600_000));
    });
}

#[test]
fn a_restored_round_is_fenced_although_this_node_saw_no_invalidation() {
    let (source, target) = (Server::start(), Server::start());
    let (mut from, mut to) = (source.client(), target.client());
    let token = from.lock("CACHE.GETLOCK k 1h");
    from.call("CACHE.INVALIDATETAG t");
    restore(&mut to, "k", &from.call("DUMP k"));
    assert_eq!(fill(&mut to, "k", &token), Reply::Nil);
}

#[test]
fn a_fenced_fill_goes_to_earlier_waiters_and_a_later_one_loads() {
    let server = Server::start();
    let mut c = server.client();
    let park = || server.park("CACHE.GETLOCK k 1h WAIT 1h");
    let first = c.lock("CACHE.GETLOCK k 1h");
    let [mut loader, mut earlier] = [park(), park()];
    c.call(&format!("CACHE.UNLOCK k {first}"));
    let token = loader.expect_reply("[miss nil <token>]")[2].text();
    c.call("CACHE.INVALIDATETAG t");
    let mut later = park();
    assert_eq!(fill(&mut c, "k", &token), Reply::Nil);
    earlier.expect_reply("[hit row nil]");
    later.expect_reply("[miss nil <token>]");
}

#[test]
fn a_waiter_behind_a_voided_refresh_is_promoted_by_the_sweep() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.SETJITTER k v 1h TAGS 1 t", "CACHE.INVALIDATE k STALE 1h"]);
    c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    c.call("CACHE.INVALIDATETAG t");
    let token = waiter.expect_reply("[miss nil <token>]")[2].text();
    wait_for_the_sweep(&mut c);
    assert_eq!(fill(&mut c, "k", &token), Reply::Int(3_600_000));
}
