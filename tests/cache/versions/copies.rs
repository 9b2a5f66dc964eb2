//! Floors and holds in replicas, files and dumps.

use crate::support::copies::{for_each_copy, restore};
use crate::support::scenes::assert_in_step;
use crate::support::{Client, Server};

fn populate(c: &mut Client) {
    c.all([
        "CACHE.SETJITTER fresh v 1h VERSION 5",
        "CACHE.SETNULL null 1h VERSION 5",
        "CACHE.INVALIDATE bare VERSION 5 HOLD 1h",
        "SET stale v",
        "CACHE.INVALIDATE stale STALE 1h VERSION 5 HOLD 1h",
        "CACHE.INVALIDATE capped VERSION 5 HOLD 1h",
        "CACHE.SETJITTER capped v 1d",
        "CACHE.INVALIDATE locked VERSION 5 HOLD 1h",
        "CACHE.GETLOCK locked 1h",
    ]);
}

fn check(c: &mut Client) {
    for (key, answer) in [
        ("fresh", "hit v"),
        ("null", "absent nil"),
        ("bare", "miss nil"),
        ("stale", "stale v"),
        ("capped", "hit v"),
        ("locked", "miss nil"),
    ] {
        c.expect(&format!("CACHE.GET {key} WITHVERSION"), &format!("[{answer} nil 5]"));
        c.expect(&format!("CACHE.SETJITTER {key} old 1h VERSION 4"), "nil");
        let held = c.call(&format!("CACHE.SETJITTER {key} unversioned 1d 0")).int() <= 3_600_000;
        assert_eq!(held, !["fresh", "null"].contains(&key), "{key}");
    }
}

#[test]
fn every_copy_keeps_its_floors_and_holds() {
    for_each_copy(populate, |copy| check(&mut copy.client()));
}

#[test]
fn a_dump_keeps_them_too() {
    let (source, target) = (Server::start(), Server::start());
    let (mut from, mut to) = (source.client(), target.client());
    populate(&mut from);
    for key in from.call("KEYS *").items() {
        restore(&mut to, &key.text(), &from.call(&format!("DUMP {key}")));
    }
    check(&mut to);
}

#[test]
fn a_replica_follows_the_primarys_hold_and_not_its_own_setting() {
    let primary = Server::with("cache.version-hold-ms 3600000");
    let replica = primary.replica();
    replica.client().configure("cache.version-hold-ms", "1");
    primary.client().all([
        "CACHE.INVALIDATE k VERSION 5",
        "CACHE.SETJITTER tagged v 1h VERSION 5 TAGS 1 t",
        "MULTI",
        "CACHE.INVALIDATETAG t",
        "CLIENT PAUSE 600000 WRITE",
        "EXEC",
    ]);
    assert_in_step(&primary, &replica);
    for key in ["k", "tagged"] {
        let entry = replica.client().call(&format!("CACHE.INSPECT {key}"));
        assert!(entry.field("hold-ms").int() > 3_000_000, "{entry}");
    }
}
