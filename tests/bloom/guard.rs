//! The guard stops lookups of rows that do not exist, and fails open.

use super::rows::{add, assert_guards, assert_open, reserve};
use crate::support::{Client, Server};

fn guarded(config: &str) -> (Server, Client) {
    let server = Server::with(config);
    let mut client = server.client();
    reserve(&mut client, "f", "1e-9 100 NONSCALING");
    add(&mut client, "f", 0..100);
    (server, client)
}

#[test]
fn a_row_that_does_not_exist_stops_in_redis() {
    let (_server, mut client) = guarded("");
    client.expect("CACHE.BLOOMGET row:x f x WITHTTL", "[absent nil nil 0]");
    client.expect("EXISTS row:x", "0");
    let token = client.lock("CACHE.BLOOMGET row:1 f 1 10s");
    client.expect("CACHE.BLOOMGET row:1 f 1", "[busy nil nil]");
    client.expect(&format!("CACHE.SETJITTER row:1 v 60 TOKEN {token}"), "6*");
    client.expect("CACHE.BLOOMGET row:1 f 1", "[hit v nil]");
    client.expect("CACHE.BFCHECK f 1 x y", "[1 0 0]");
    let counters = ["rejected", "passed", "open"];
    assert_eq!(counters.map(|name| client.stat(&format!("cache_guard_{name}"))), [3, 3, 0]);
}

#[test]
fn the_filter_is_asked_only_when_there_is_nothing_to_serve() {
    let (_server, mut client) = guarded("");
    client.expect("SET row:x v", "OK");
    client.expect("CACHE.BLOOMGET row:x f x", "[hit v nil]");
    client.expect("CACHE.INVALIDATE row:x STALE 5m", "1");
    client.expect("CACHE.BLOOMGET row:x f x", "[absent nil nil]");
    client.expect("CACHE.BLOOMGET row:x f x LOGICAL", "[stale v <token>]");
    client.expect("SET text v", "OK");
    client.expect("CACHE.BLOOMGET row:y text y", "-WRONGTYPE*");
    client.expect("EXISTS row:y", "0");
}

#[test]
fn a_guarded_read_waits_like_any_other() {
    let (server, mut client) = guarded("");
    let token = client.lock("CACHE.BLOOMGET row:1 f 1 60s");
    let mut waiter = server.park("CACHE.BLOOMGET row:1 f 1 WAIT 60s");
    client.call(&format!("CACHE.SETJITTER row:1 v 60 TOKEN {token}"));
    waiter.expect_reply("[hit v nil]");
}

#[test]
fn the_filter_is_a_key_that_needs_read_permission() {
    let (_server, mut client) = guarded("");
    client.expect("COMMAND GETKEYS CACHE.BLOOMGET k f item WAIT 1", "[k f]");
    client.expect("ACL SETUSER app on nopass +@all ~row:* %R~f", "OK");
    client.expect("AUTH app any", "OK");
    client.expect("CACHE.BLOOMGET row:x f x", "[absent nil nil]");
    client.expect("CACHE.BLOOMGET row:x g x", "-NOPERM*");
}

#[test]
fn a_deleted_filter_lets_everything_through_even_after_an_add() {
    let (server, mut client) = guarded("");
    client.expect("DEL f", "1");
    client.lock("CACHE.BLOOMGET row:1 f 1");
    assert_eq!(client.stat("cache_guard_open"), 1);
    assert_open(&mut client, "f", "missing");
    client.expect("CACHE.BFADD f 100", "1");
    client.lock("CACHE.BLOOMGET row:2 f 2");
    assert_open(&mut client, "f", "created-by-add");
    assert_eq!(server.log().matches("does not guard").count(), 1);
}

#[test]
fn an_evicted_filter_lets_everything_through() {
    let (_server, mut client) = guarded("maxmemory-policy allkeys-lru");
    client.configure("maxmemory", "1");
    client.eventually("EXISTS f", "0");
    client.expect("CACHE.BFADD f 100", "-OOM*");
    client.configure("maxmemory", "0");
    client.expect("CACHE.BFINSERT f CAPACITY 1000 ITEMS 100", "[1]");
    assert_open(&mut client, "f", "created-by-add");
}

#[test]
fn a_filter_that_refused_an_add_lets_everything_through_everywhere() {
    let (mut server, mut client) = guarded("");
    let replica = server.replica();
    assert_guards(&mut replica.client(), "f", 0..100);
    client.expect("CACHE.BFADD f 100", "-ERR non scaling filter is full");
    client.lock("CACHE.BLOOMGET row:100 f 100");
    server.sync(&replica);
    assert_open(&mut replica.client(), "f", "refused-add");
    drop(replica);
    server.restart();
    assert_open(&mut server.client(), "f", "refused-add");
}

#[test]
fn with_memory_full_adds_go_on_until_the_filter_must_grow() {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "1e-9 100");
    client.configure("maxmemory", "1");
    add(&mut client, "f", 0..100);
    assert_guards(&mut client, "f", 0..100);
    client.expect("CACHE.BLOOMGET row:x f x", "[absent nil nil]");
    let refusal = "-ERR problem inserting into filter: it needs * bytes, *maxmemory*";
    client.expect("CACHE.BFMADD f 100 5 101", &format!("[{refusal} 0 {refusal}]"));
    assert_open(&mut client, "f", "refused-add");
}

#[test]
fn a_replica_that_has_lost_its_primary_rejects_nothing() {
    let mut primary = Server::start();
    reserve(&mut primary.client(), "f", "0.01 1000");
    let replica = primary.replica();
    replica.client().expect("CACHE.BFCHECK f new", "[0]");
    primary.kill();
    replica.client().eventually("CACHE.BFCHECK f new", "[1]");
}

#[test]
fn a_leased_filter_guards_only_while_it_is_renewed_and_only_on_its_own_node() {
    let server = Server::start();
    let (replica, mut c) = (server.replica(), server.client());
    c.expect("CACHE.BFGUARD f FOR 1h", "0");
    c.all(["CACHE.BFRESERVE f 0.000001 100"]);
    c.expect("CACHE.BFGUARD f FOR 1h", "0");
    c.expect("CACHE.BFGUARD f", "OK");
    c.expect("CACHE.BFGUARD f FOR 20ms", "1");
    c.eventually("CACHE.BFCHECK f new", "[1]");
    c.expect("CACHE.INSPECT f", "[type filter guards 0 reason not-renewed *]");
    c.expect("CACHE.BFGUARD f FOR 1h", "1");
    c.expect("CACHE.BFCHECK f new", "[0]");
    c.expect("CACHE.BFGUARD f FOR 0", "1");
    c.expect("CACHE.BFCHECK f new", "[1]");
    c.expect("CACHE.BFGUARD f FOR 1h", "1");

    server.sync(&replica);
    let mut promoted = replica.client();
    promoted.expect("CACHE.BFCHECK f new", "[1]");
    promoted.all(["REPLICAOF NO ONE"]);
    promoted.expect("CACHE.BFGUARD f FOR 1h", "0");
}
