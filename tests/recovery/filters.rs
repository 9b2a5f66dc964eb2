//! A filter guards only while it is known to be complete.

use crate::support::Server;

const GUARDS: &str = "[1 0]";
const OPEN: &str = "[1 1]";
const CHECK: &str = "CACHE.BFCHECK f row stranger";

fn guarding(config: &str) -> Server {
    let server = Server::with(config);
    let mut c = server.client();
    c.all(["CACHE.BFRESERVE f 0.0001 100", "CACHE.BFADD f row"]);
    c.expect(CHECK, OPEN);
    c.expect("CACHE.BLOOMGET k f stranger", "[miss *");
    c.expect("CACHE.DOCTOR", "*BFGUARD*");
    c.expect("CACHE.BFGUARD f", "OK");
    c.expect(CHECK, GUARDS);
    server
}

#[test]
fn a_promotion_ends_the_guard_there_and_on_its_replicas() {
    let primary = guarding("");
    let heir = primary.replica();
    let follower = heir.replica();
    follower.client().expect(CHECK, GUARDS);
    heir.client().expect("REPLICAOF NO ONE", "OK");
    heir.client().expect(CHECK, OPEN);
    heir.client().expect("CACHE.INSPECT f", "*failover-or-crash*");
    heir.client().all(["SET k v", "WAIT 1 0"]);
    follower.client().eventually("CACHE.INSPECT f", "*failover-or-crash*");
    heir.client().expect("CACHE.BFGUARD f", "OK");
    follower.client().eventually(CHECK, GUARDS);
}

#[test]
fn an_aof_that_was_switched_off_is_not_complete() {
    let mut server = guarding("appendonly yes\nappendfsync always");
    server.client().configure("appendonly", "no");
    server.restart();
    server.client().expect(CHECK, OPEN);
}

#[test]
fn a_crash_ends_the_guard_unless_every_write_was_synced() {
    for (config, after_crash) in
        [("", OPEN), ("appendonly yes", OPEN), ("appendonly yes\nappendfsync always", GUARDS)]
    {
        let mut server = guarding(config);
        server.restart();
        server.client().expect(CHECK, GUARDS);
        server.kill();
        server.launch();
        server.client().expect(CHECK, after_crash);
        server.restart();
        server.client().expect(CHECK, after_crash);
    }
}
