//! `CACHE.INVALIDATE`, with and without `STALE`.

use crate::support::Server;

#[test]
fn alone_it_is_del() {
    let server = Server::start();
    let mut c = server.client();
    for invalidate in ["CACHE.INVALIDATE k", "CACHE.INVALIDATE k STALE 0"] {
        c.expect(invalidate, "0");
        c.call("CACHE.LOGICALSET k v 1h");
        c.expect(invalidate, "1");
        c.expect("EXISTS k", "0");
    }
}

#[test]
fn stale_keeps_a_value_without_extending_it_and_drops_a_null_marker() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.INVALIDATE k STALE 1h", "0");
    c.call("SET k v EX 1000");
    let expiry = c.call("PEXPIRETIME k");
    c.expect("CACHE.INVALIDATE k STALE 1h", "1");
    c.expect("CACHE.GET k", "[stale v nil]");
    assert_eq!(c.call("PEXPIRETIME k"), expiry);
    c.expect("CACHE.INVALIDATE k STALE 100", "1");
    assert!(c.call("PTTL k").int() <= 100_000);

    c.call("CACHE.SETNULL k");
    c.expect("CACHE.INVALIDATE k STALE 1h", "1");
    c.expect("EXISTS k", "0");
}

#[test]
fn a_key_that_changes_faster_than_it_loads_has_one_loader_and_an_advancing_stale_copy() {
    let server = Server::start();
    let mut c = server.client();
    c.call("SET stock 0");
    c.call("CACHE.INVALIDATE stock STALE 1h");
    for version in 1..=20 {
        let previous = version - 1;
        let token =
            c.expect("CACHE.LOGICALGET stock 1m", &format!("[stale {previous} <token>]"))[2].text();
        for _ in 0..2 {
            c.expect("CACHE.INVALIDATE stock STALE 1h", "1");
            c.expect("CACHE.LOGICALGET stock", &format!("[stale {previous} nil]"));
            c.expect("CACHE.GETLOCK stock", "[busy nil nil]");
        }
        c.expect(&format!("CACHE.SETJITTER stock {version} 60 TOKEN {token}"), "0");
    }
    let token = c.expect("CACHE.GETLOCK stock", "[miss nil <token>]")[2].text();
    c.expect(&format!("CACHE.SETJITTER stock calm 60 0 TOKEN {token}"), "60000");
    assert_eq!((c.stat("cache_fills_outdated"), c.stat("cache_hit")), (20, 0));
}

#[test]
fn an_outdated_fill_lasts_only_the_first_window_and_an_outdated_null_removes_the_key() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1m");
    c.call("CACHE.INVALIDATE k STALE 100");
    c.call("CACHE.INVALIDATE k STALE 1d");
    c.expect(&format!("CACHE.RENEW k {token} 1m"), "1");
    c.expect(&format!("CACHE.LOGICALSET k old 1h TOKEN {token}"), "0");
    assert!((1..=100_000).contains(&c.expect("CACHE.GET k WITHTTL", "[stale old nil *]")[3].int()));

    let token = c.lock("CACHE.GETLOCK k 1m");
    c.call("CACHE.INVALIDATE k STALE 100");
    c.expect(&format!("CACHE.SETNULL k TOKEN {token}"), "0");
    c.expect("EXISTS k", "0");
}
