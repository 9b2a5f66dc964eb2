//! The hold: how long a floor outlasts its value.

use crate::support::scenes::{atomically, let_pass};
use crate::support::{Client, Server};

fn hold_ms(c: &mut Client) -> i64 {
    c.call("CACHE.INSPECT k").field("hold-ms").int()
}

#[test]
fn a_key_that_holds_only_a_floor_counts_as_missing() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.INVALIDATE k VERSION 5 HOLD 1h", "0");
    c.expect("CACHE.INVALIDATE k VERSION 6", "0");
    c.expect("CACHE.INSPECT k", "[type entry state empty *floor 6 *");
    c.expect("CACHE.FRESH k", "nil");
    c.expect("CACHE.SETJITTER k v 1h NX VERSION 5", "nil");
    c.expect("CACHE.SETJITTER k v 2h 0 NX VERSION 6", "7200000");
}

#[test]
fn the_key_goes_when_its_hold_ends() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.INVALIDATE k VERSION 5 HOLD 5ms");
    c.eventually("DBSIZE", "0");
    c.expect("CACHE.SETJITTER k v 1h 0 VERSION 1", "3600000");
    c.expect("CACHE.INVALIDATE k VERSION 5 HOLD 0", "1");
    c.expect("EXISTS k", "0");
}

#[test]
fn any_invalidation_holds_a_floor_that_is_there_and_makes_none() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CONFIG GET cache.version-hold-ms", "[* 10000]");
    c.configure("cache.version-hold-ms", "600000");
    for (options, status) in [("", "miss nil"), ("STALE 1h", "stale v")] {
        c.all(["DEL k", "CACHE.SETJITTER k v 1h VERSION 5"]);
        assert_eq!(hold_ms(&mut c), 0);
        c.expect(&format!("CACHE.INVALIDATE k {options}"), "1");
        c.expect("CACHE.GET k WITHVERSION", &format!("[{status} nil 5]"));
        assert!((500_000..=600_000).contains(&hold_ms(&mut c)));
    }
    c.all(["SET k v", "CACHE.INVALIDATE k HOLD 1h"]);
    c.expect("EXISTS k", "0");
}

#[test]
fn a_hold_is_prolonged_but_never_cut_short() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.INVALIDATE k VERSION 1 HOLD 10m", "CACHE.INVALIDATE k HOLD 1h"]);
    for shorter in ["HOLD 0", "VERSION 2 HOLD 1ms", "VERSION 3", "STALE 1ms"] {
        c.call(&format!("CACHE.INVALIDATE k {shorter}"));
        assert!(hold_ms(&mut c) > 3_000_000, "{shorter}");
    }
}

#[test]
fn the_floor_outlasts_whatever_else_ends_during_its_hold() {
    let server = Server::with("cache.late-fill-ms 0");
    let mut c = server.client();
    c.call("CACHE.INVALIDATE k VERSION 5 HOLD 1h");
    let token = c.lock("CACHE.GETLOCK k 1h");
    for step in [
        &format!("CACHE.UNLOCK k {token}"),
        "CACHE.GETLOCK k 1ms",
        "CACHE.SETJITTER k v 1ms 0 VERSION 5",
        "CACHE.LOGICALSET k v 1ms 0 STALE 1ms",
        "CACHE.SETNULL k 1ms 0",
    ] {
        c.all([step]);
        let_pass(&mut c, 5);
        c.expect("CACHE.GET k WITHVERSION", "[miss nil nil 5]");
    }
}

#[test]
fn a_write_with_no_version_lasts_only_until_the_hold_ends() {
    let server = Server::start();
    let mut c = server.client();
    for write in ["SETJITTER k v 1d", "LOGICALSET k v 1d", "SETNULL k 1d"] {
        c.all(["DEL k", "CACHE.INVALIDATE k VERSION 5 HOLD 1h"]);
        let token = c.lock("CACHE.GETLOCK k 1h");
        for fence in [&format!("TOKEN {token}"), ""] {
            let ttl = c.call(&format!("CACHE.{write} {fence}")).int();
            assert!((3_000_000..=3_600_000).contains(&ttl), "{write}: {ttl}");
            let read = c.expect("CACHE.GET k WITHTTL WITHVERSION", "[* 5]");
            assert!(read[0].text() != "miss" && read[3].int() <= ttl, "{write}: {read}");
        }
        c.expect("CACHE.SETJITTER k v 1m 0", "60000");

        c.call("DEL k");
        atomically(&mut c, ["CACHE.INVALIDATE k VERSION 5 HOLD 200ms", &format!("CACHE.{write}")]);
        c.eventually("CACHE.GETLOCK k WITHVERSION", "[miss nil <token> nil]");
    }
}

#[test]
fn a_write_with_a_version_outlasts_the_hold_and_so_does_its_floor() {
    let server = Server::start();
    let mut c = server.client();
    atomically(&mut c, ["CACHE.INVALIDATE k VERSION 5 HOLD 5ms", "CACHE.SETNULL k 1h VERSION 6"]);
    let_pass(&mut c, 10);
    c.expect("CACHE.GET k WITHVERSION", "[absent nil nil 6]");
    assert_eq!(hold_ms(&mut c), 0);
}

#[test]
fn a_repeat_neither_lowers_nor_prolongs_the_floor() {
    let server = Server::with("cache.version-hold-ms 3600000");
    let mut c = server.client();
    atomically(
        &mut c,
        [
            "CACHE.INVALIDATE k VERSION 5 HOLD 10m AGAIN 1ms",
            "CACHE.SETJITTER k v 1h VERSION 7",
            "CACHE.INVALIDATE unheld VERSION 5 HOLD 0 AGAIN 1ms",
        ],
    );
    c.wait_for_stat("cache_repeats_fired", 2);
    c.expect("CACHE.GET k WITHVERSION", "[miss nil nil 7]");
    assert!((1..=600_000).contains(&hold_ms(&mut c)));
    c.expect("EXISTS unheld", "0");
}

#[test]
fn full_memory_invalidates_and_keeps_the_hold_of_a_floor_that_has_no_room() {
    let server = Server::with("maxmemory-policy noeviction");
    let mut c = server.client();
    c.all(["CACHE.SETJITTER held v 1h VERSION 1", "CACHE.INVALIDATE bare VERSION 1 HOLD 1h"]);
    c.all(["SET plain v", "CONFIG SET maxmemory 1"]);
    for key in ["held", "bare"] {
        c.all([&format!("CACHE.INVALIDATE {key} VERSION 2 HOLD 1h")]);
        c.expect(&format!("CACHE.GET {key} WITHVERSION"), "[miss nil nil 2]");
    }
    c.expect("CACHE.INVALIDATE missing VERSION 2 HOLD 1h", "0");
    c.expect("CACHE.INVALIDATE plain VERSION 2 HOLD 1h", "1");
    c.expect("EXISTS missing plain", "0");
    assert_eq!(c.stat("cache_floors_lost"), 2);

    c.configure("maxmemory", "0");
    for key in ["missing", "plain"] {
        let ttl = c.call(&format!("CACHE.SETJITTER {key} old 2h VERSION 1")).int();
        assert!((1..=3_600_000).contains(&ttl), "{key}: {ttl}");
    }
}

#[test]
fn a_write_behind_acknowledgement_leaves_a_held_floor() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.WBDEL q k", "OK");
    let sequence = c.call("CACHE.WBCLAIM q 1")[0][2].int();
    c.call("CACHE.INVALIDATE k VERSION 8 HOLD 1h");
    c.expect(&format!("CACHE.WBACK q 1h k {sequence}"), "1");
    c.expect("CACHE.SETJITTER k old 1h VERSION 7", "nil");
}
