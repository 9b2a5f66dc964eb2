//! `WAIT`: callers parked in the server.

use crate::support::{Client, Server};

fn park(server: &Server, count: usize, line: &str) -> Vec<Client> {
    (0..count).map(|_| server.park(line)).collect()
}

#[test]
fn two_hundred_connections_cause_one_load_and_send_one_command_each() {
    let server = Server::start();
    let mut c = server.client();
    let mut callers: Vec<_> = (0..200).map(|_| server.client()).collect();
    let causes = [
        ["DEL k", "PING"],
        ["CACHE.LOGICALSET k old 1ms 0", "PING"],
        ["SET k old PX 1", "PING"],
        ["SET k old", "CACHE.INVALIDATE k STALE 1h"],
    ];
    for (round, cause) in (1..).zip(causes) {
        c.all(cause);
        c.eventually("CACHE.VALUE k", "nil");
        c.call("CONFIG RESETSTAT");
        let (loader, waiters) = callers.split_first_mut().unwrap();
        let token = loader.lock("CACHE.GETLOCK k 1h WAIT 1h");
        waiters.iter_mut().for_each(|waiter| waiter.send("CACHE.GETLOCK k WAIT 1h"));
        c.wait_for_stat("cache_waiters", 199);
        loader.call(&format!("CACHE.SETJITTER k new 60 TOKEN {token}"));
        waiters.iter_mut().for_each(|waiter| _ = waiter.expect_reply("[hit new nil]"));
        assert!(c.info("cmdstat_cache.getlock").unwrap().starts_with("calls=200,"));
        assert_eq!(c.stat("cache_locks_granted"), round);
    }
}

#[test]
fn any_write_answers_the_waiters() {
    let server = Server::start();
    let mut c = server.client();
    let writes = [
        ("SET k v", "[hit v nil -1]"),
        ("CACHE.LOGICALSET k v 60", "[hit v nil *]"),
        ("CACHE.SETNULL k", "[absent nil nil *]"),
        ("RENAME list k", "-WRONGTYPE *"),
    ];
    c.call("LPUSH list x");
    for (write, reply) in writes {
        c.call("DEL k");
        c.lock("CACHE.GETLOCK k 1h");
        let mut waiters = park(&server, 2, "CACHE.GETLOCK k WAIT 1h WITHTTL");
        c.call(write);
        waiters.iter_mut().for_each(|waiter| _ = waiter.expect_reply(reply));
    }
}

#[test]
fn the_lock_passes_to_the_oldest_waiter_however_it_ends() {
    let server = Server::start();
    let mut c = server.client();
    let mut token = c.lock("CACHE.GETLOCK k 1h");
    let endings = [
        "CACHE.UNLOCK k TOKEN",
        "DEL k",
        "FLUSHDB",
        "CACHE.RENEW k TOKEN 1ms",
        "SWAPDB 0 1",
        "RENAME k other",
    ];
    let waiters = park(&server, endings.len() + 1, "CACHE.GETLOCK k 1h WAIT 1h");
    let mut waiters = waiters.into_iter();
    for ending in endings {
        c.call(&ending.replace("TOKEN", &token));
        token = waiters.next().unwrap().expect_reply("[miss nil <token>]")[2].text();
        assert_eq!(c.stat("cache_waiters"), waiters.len() as i64, "{ending}");
    }
    c.call(&format!("CACHE.UNLOCK k {token} FAILED 1m"));
    waiters.next().unwrap().expect_reply("[shed nil nil]");
}

#[test]
fn when_the_holder_dies_exactly_one_of_fifty_waiters_is_promoted() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiters = park(&server, 50, "CACHE.GETLOCK k 1h WAIT 1h");
    c.expect(&format!("CACHE.RENEW k {token} 100ms"), "1");
    drop(c);
    let token = waiters[0].expect_reply("[miss nil <token>]")[2].text();
    assert_eq!(waiters[0].stat("cache_waiters"), 49);
    waiters[0].call(&format!("CACHE.SETJITTER k v 60 TOKEN {token}"));
    waiters[1..].iter_mut().for_each(|waiter| _ = waiter.expect_reply("[hit v nil]"));
}

#[test]
fn a_newcomer_cannot_take_a_freed_lock_ahead_of_a_waiter() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park("CACHE.GETLOCK k WAIT 1h");
    assert_eq!(c.all(["DEL k", "CACHE.GETLOCK k"])[1].to_string(), "[busy nil nil]");
    waiter.expect_reply("[miss nil <token>]");
}

#[test]
fn an_outdated_fill_serves_logical_waiters_from_behind_those_that_wait_on() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut strict = park(&server, 2, "CACHE.GETLOCK k 1h WAIT 1h");
    let mut logical = server.park("CACHE.LOGICALGET k WAIT 1h");
    c.call("CACHE.INVALIDATE k STALE 1h");
    c.expect(&format!("CACHE.SETJITTER k old 60 TOKEN {token}"), "0");
    strict[0].expect_reply("[miss nil <token>]");
    logical.expect_reply("[stale old nil]");
    assert_eq!(c.stat("cache_waiters"), 1);
}

#[test]
fn a_wait_ends_by_its_timeout_with_one_reply() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.lock("CACHE.GETLOCK k 1h");
    let replies = c.all(["CACHE.GETLOCK k WAIT 20ms WITHTTL", "CACHE.GETLOCK k WAIT 0", "PING"]);
    assert!(replies[0].matches("[busy nil nil *]") && replies[0][3].int() > 3_500_000);
    assert!(replies[1].matches("[busy nil nil]") && replies[2].matches("PONG"));
    assert_eq!(
        (c.stat("cache_waits"), c.stat("cache_wait_timeouts"), c.stat("blocked_clients")),
        (1, 1, 0)
    );
}

#[test]
fn a_disconnected_waiter_is_freed_and_never_promoted() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let gone = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    let mut next = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    drop(gone);
    c.wait_for_stat("cache_waiters", 1);
    c.call("DEL k");
    next.expect_reply("[miss nil <token>]");
    assert_eq!(c.stat("cache_locks_granted"), 2);
}

#[test]
fn waiters_belong_to_their_database() {
    let server = Server::start();
    let (mut c, mut waiter) = (server.client(), server.client());
    waiter.call("SELECT 3");
    waiter.lock("CACHE.GETLOCK k 1h");
    waiter.send("CACHE.GETLOCK k WAIT 1h");
    c.wait_for_stat("cache_waiters", 1);
    c.all(["CACHE.SETJITTER k zero 60", "SELECT 3", "SET k three"]);
    waiter.expect_reply("[hit three nil]");
}

#[test]
fn a_write_pause_holds_a_locking_read_even_on_a_hit_but_not_cache_get() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["SET k v", "CLIENT PAUSE 600000 WRITE"]);
    let mut held = server.park("CACHE.GETLOCK k");
    c.expect("CACHE.GET k", "[hit v nil]");
    c.call("CLIENT UNPAUSE");
    held.expect_reply("[hit v nil]");
}

#[test]
fn a_waiter_is_promoted_even_while_the_server_refuses_clients_writes() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park("CACHE.GETLOCK k WAIT 1h");
    c.all([
        "MULTI",
        &format!("CACHE.UNLOCK k {token}"),
        "CONFIG SET min-replicas-to-write 1",
        "EXEC",
    ]);
    let token = &waiter.expect_reply("[miss nil <token>]")[2];
    waiter.expect(&format!("CACHE.SETJITTER k v 60 TOKEN {token}"), "-NOREPLICAS *");
}
