//! `LAG`: a fill is judged from the start of its loader's view.

use std::time::Instant;

use super::{STORED, fill};
use crate::support::scenes::{assert_mistakes, let_pass};
use crate::support::{Client, Reply, Server};

/// A server whose history has begun.
fn start() -> (Server, Client) {
    let server = Server::start();
    let mut c = server.client();
    assert_eq!(fill(&mut c, "first", "LAG 1ms"), Reply::Nil);
    (server, c)
}

/// A view that begins after all that has happened so far.
struct View(Instant);

impl View {
    fn begin(c: &mut Client) -> Self {
        let_pass(c, 300);
        Self(Instant::now())
    }

    fn lag(&self) -> String {
        format!("LAG {}ms", self.0.elapsed().as_millis() + 1)
    }

    fn fill(&self, c: &mut Client, key: &str, options: &str) -> Reply {
        let token = c.lock(&format!("CACHE.GETLOCK {key} 1h"));
        c.call(&format!("CACHE.SETJITTER {key} row 1h 0 TOKEN {token} {} {options}", self.lag()))
    }
}

#[test]
fn a_change_since_the_view_began_refuses_the_fill_even_of_a_key_that_did_not_exist() {
    let (_server, mut c) = start();
    for (change, reply) in [
        (&["CACHE.INVALIDATE k"][..], Reply::Nil),
        (&["DEL other k"], Reply::Nil),
        (&["unlink k"], Reply::Nil),
        (&["MULTI", "DEL k", "EXEC"], Reply::Nil),
        (&["EVAL redis.call('DEL',KEYS[1]) 1 k"], Reply::Nil),
        (&["CACHE.SETJITTER k new 1ms 0"], Reply::Nil),
        (&["CACHE.WBSET q k new", "PEXPIRE k 1"], Reply::Nil),
        (&["FLUSHALL"], Reply::Nil),
        (&["CACHE.INVALIDATETAG t"], Reply::Nil),
        (&["CACHE.FENCE k"], Reply::Nil),
        (&["CACHE.FENCE t", "CACHE.FENCE other"], Reply::Nil),
        (&["CACHE.INVALIDATE k STALE 1h"], Reply::Int(0)),
        (&["CACHE.INVALIDATETAG t STALE 1h"], Reply::Int(0)),
        (&["CACHE.INVALIDATE t", "CACHE.INVALIDATETAG k", "DEL other", "CACHE.FENCE k:"], STORED),
    ] {
        let view = View::begin(&mut c);
        c.pipeline(change.iter().map(|line| line.to_string()));
        let_pass(&mut c, 2);
        assert_eq!(view.fill(&mut c, "k", "TAGS 1 t"), reply, "{change:?}");
        c.expect("CACHE.FRESH k", if reply == STORED { "row" } else { "nil" });
        c.call("DEL k");
    }
    assert_eq!(c.stat("cache_fills_lagging"), 14);
}

#[test]
fn a_fence_stops_only_the_views_before_it_and_removes_nothing() {
    let (_server, mut c) = start();
    c.expect("SET product:1 row", "OK");
    let view = View::begin(&mut c);
    c.expect("CACHE.FENCE product:", "OK");
    c.expect("CACHE.FRESH product:1", "row");
    assert_eq!(view.fill(&mut c, "product:2", ""), Reply::Nil);
    assert_eq!(View::begin(&mut c).fill(&mut c, "product:3", ""), STORED);
}

#[test]
fn expiry_and_other_fills_are_not_changes() {
    let (_server, mut c) = start();
    let view = View::begin(&mut c);
    assert_eq!(fill(&mut c, "k", ""), STORED);
    c.expect("PEXPIRE k 1", "1");
    c.eventually("EXISTS k", "0");
    assert_eq!(view.fill(&mut c, "k", ""), STORED);
}

#[test]
fn what_came_before_a_promotion_counts_as_changed() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = replica.client();
    c.expect("REPLICAOF NO ONE", "OK");
    fill(&mut c, "first", "LAG 1ms");
    c.expect(&format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
    primary.sync(&replica);
    let view = View::begin(&mut c);
    c.expect("REPLICAOF NO ONE", "OK");
    assert_eq!(view.fill(&mut c, "k", ""), Reply::Nil);
    assert_eq!(View::begin(&mut c).fill(&mut c, "k", ""), STORED);
}

#[test]
fn a_herd_in_transactions_costs_two_loads() {
    let (server, mut c) = start();
    let token = c.lock("CACHE.GETLOCK k 1h LAG 10m");
    let wait = |lag| server.park(&format!("CACHE.GETLOCK k 1h WAIT 1h LAG {lag}"));
    let [mut older, mut newer, mut newest, mut between] = ["20m", "5m", "1m", "3m"].map(wait);
    c.expect(&format!("CACHE.SETJITTER k old 1h TOKEN {token} LAG 10m"), "nil");
    older.expect_reply("[hit old nil]");
    let token = newest.receive_lock();
    c.expect(&format!("CACHE.SETJITTER k new 1h TOKEN {token} LAG 2m"), "nil");
    newer.expect_reply("[hit new nil]");
    between.expect_reply("[hit new nil]");
}

#[test]
fn the_next_token_goes_to_a_waiter_without_a_view() {
    let (server, mut c) = start();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut lagging = server.park("CACHE.GETLOCK k 1h WAIT 1h LAG 1m");
    let mut current = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    c.call(&format!("CACHE.SETJITTER k new 1h TOKEN {}", current.receive_lock()));
    lagging.expect_reply("[hit new nil]");
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let (_server, mut c) = start();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mistakes = [("LAG", "LAG"), ("LAG 61m", "LAG"), ("LAG -1", "LAG"), ("LAG soon", "soon")];
    assert_mistakes(&mut c, "CACHE.GETLOCK other", &mistakes);
    assert_mistakes(&mut c, &format!("CACHE.SETJITTER k v 1h TOKEN {token}"), &mistakes);
    assert_mistakes(&mut c, "CACHE.SETNULL k", &[("LAG 1s", "LAG needs TOKEN")]);
}
