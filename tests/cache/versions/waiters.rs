//! Parked callers, and fills that are below the floor.

use crate::support::Server;
use crate::support::scenes::atomically;

const WAIT: &str = "CACHE.GETLOCK k 1h WAIT 1h WITHVERSION";

#[test]
fn a_fill_is_handed_over_only_if_it_reaches_the_floor_at_its_grant() {
    let server = Server::start();
    let mut c = server.client();
    // The fill's version, what the writer does during the load, and what the waiter gets.
    let cases = [
        (4, "PING", "[miss nil <token> 5]"),
        (4, "DEL k", "[miss nil <token> nil]"),
        (4, "CACHE.INVALIDATE k VERSION 9", "[miss nil <token> 9]"),
        (5, "CACHE.INVALIDATE k VERSION 9", "[hit row nil *]"),
        (5, "CACHE.INVALIDATE k VERSION 9 STALE 1h", "[hit row nil *]"),
    ];
    for (version, meanwhile, answer) in cases {
        c.all(["DEL k", "CACHE.INVALIDATE k VERSION 5 HOLD 1h"]);
        let first = c.lock("CACHE.GETLOCK k 1h");
        let [mut loader, mut waiter] = [(); 2].map(|()| server.park(WAIT));
        c.expect(&format!("CACHE.UNLOCK k {first}"), "1");
        let token = &loader.expect_reply("[miss nil <token> 5]")[2];
        let fill = format!("CACHE.SETJITTER k row 1h VERSION {version} TOKEN {token}");
        let replies = atomically(&mut c, [meanwhile, &fill]);
        assert!(replies[1].matches("nil"), "{meanwhile}: {replies}");
        waiter.expect_reply(answer);
        c.expect("CACHE.GET k", "[miss nil nil]");
    }
    assert_eq!(c.stat("cache_handed_over"), 2);
}

#[test]
fn a_waiter_learns_the_floor_with_its_lock_its_value_or_its_timeout() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let [mut loader, mut waiter] = [(); 2].map(|()| server.park(WAIT));
    c.call("CACHE.INVALIDATE k VERSION 5 HOLD 1h");
    let token = &loader.expect_reply("[miss nil <token> 5]")[2];
    c.expect("CACHE.GETLOCK k WAIT 1ms WITHVERSION", "[busy nil nil 5]");
    c.call(&format!("CACHE.SETJITTER k row 1h VERSION 6 TOKEN {token}"));
    waiter.expect_reply("[hit row nil 6]");
}

#[test]
fn a_fill_below_the_floor_gives_its_gate_the_slot_back() {
    let server = Server::with("cache.gates \"* concurrency=1\"");
    let mut c = server.client();
    c.call("CACHE.INVALIDATE k VERSION 5 HOLD 1h");
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.expect("CACHE.GETLOCK other", "[shed nil nil]");
    c.expect(&format!("CACHE.SETJITTER k row 1h VERSION 4 TOKEN {token}"), "nil");
    c.lock("CACHE.GETLOCK other");
}
