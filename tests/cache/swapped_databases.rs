//! A repeat follows its data through `SWAPDB`.

use crate::support::scenes::atomically;
use crate::support::{Client, Server};

/// Leaves a repeat that is due, but held back by a pause, for the `k` that moves from database 0 to
/// 1. A later repeat goes the other way, and one in database 2 stays.
fn swap_under_a_repeat(server: &Server) {
    let story = [
        "CACHE.INVALIDATE k AGAIN 1ms",
        "SET k old",
        "SELECT 1",
        "CACHE.INVALIDATE k AGAIN 1h",
        "SET k other",
        "SELECT 2",
        "CACHE.INVALIDATE k AGAIN 1h",
        "SET k apart",
        "SWAPDB 0 1",
        "SWAPDB 2 2",
        "CLIENT PAUSE 600000 WRITE",
    ];
    atomically(&mut server.client(), story);
}

#[track_caller]
fn assert_followed(c: &mut Client) {
    c.wait_for_stat("cache_repeats_fired", 1);
    for (db, value) in [(0, "other"), (2, "apart")] {
        c.expect(&format!("SELECT {db}"), "OK");
        c.expect("GET k", value);
        c.expect("CACHE.INSPECT k", "* repeats 1 *");
    }
    c.expect("SELECT 1", "OK");
    c.expect("GET k", "nil");
    assert_eq!(c.stat("cache_repeats_pending"), 2);
}

#[test]
fn on_the_primary_and_on_a_replica_that_is_promoted() {
    let primary = Server::start();
    let replica = primary.replica();
    swap_under_a_repeat(&primary);
    primary.sync(&replica);
    replica.client().expect("REPLICAOF NO ONE", "OK");
    primary.client().expect("CLIENT UNPAUSE", "OK");
    assert_followed(&mut primary.client());
    assert_followed(&mut replica.client());
}

#[test]
fn through_the_aof_and_through_an_rdb_that_has_the_repeats() {
    for config in ["appendonly yes", ""] {
        let mut server = Server::with(config);
        swap_under_a_repeat(&server);
        server.restart();
        if config.is_empty() && server.version() < (7, 2) {
            assert_eq!(server.client().stat("cache_repeats_pending"), 0);
        } else {
            assert_followed(&mut server.client());
        }
    }
}
