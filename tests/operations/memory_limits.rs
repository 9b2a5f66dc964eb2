//! What a client can make the server hold outside its keys is bounded, and so cannot empty the cache.

use crate::support::scenes::atomically;
use crate::support::{Client, Reply, Server, wait_until};

const MB: i64 = 1 << 20;
const NO_REPEAT: &str = "-OOM *no repeat was kept*";

/// Writes values until the server evicts, and returns how many it holds.
fn fill_up(c: &mut Client) -> i64 {
    let value = "v".repeat(4000);
    let (evicted, mut keys) = (c.stat("evicted_keys"), 0..);
    while c.stat("evicted_keys") == evicted {
        c.pipeline(keys.by_ref().take(100).map(|n| format!("SET row:{n} {value} EX 1800")));
    }
    c.call("DBSIZE").int()
}

fn connect(server: &Server, count: usize) -> Vec<Client> {
    rlimit::increase_nofile_limit(12_000).unwrap();
    let mut clients = Vec::from_iter((0..count).map(|_| server.client()));
    clients.iter_mut().for_each(|c| _ = c.expect("PING", "PONG"));
    clients
}

/// Asks for a repeat on each of this many new keys, and returns how many were kept.
fn ask_for_repeats(c: &mut Client, count: usize) -> i64 {
    let replies = c.pipeline((0..count).map(|n| format!("CACHE.INVALIDATE key:{n} AGAIN 1h")));
    let kept = replies.iter().take_while(|reply| reply.matches("0")).count();
    assert!(replies[kept..].iter().all(|reply| reply.matches(NO_REPEAT)), "{}", replies[kept]);
    kept as i64
}

#[test]
fn repeats_take_a_tenth_of_maxmemory_at_most() {
    let server = Server::with("maxmemory 8mb\nmaxmemory-policy volatile-lru");
    let mut c = server.client();
    let before = server.memory();
    let kept = ask_for_repeats(&mut c, 50_000);
    assert!((2000..10_000).contains(&kept), "{kept}");
    assert_eq!(c.stat("cache_repeats_pending"), kept);
    assert!(server.memory() - before < 2 * MB);
    c.expect("SET k v", "OK");

    c.configure("maxmemory", "80mb");
    c.expect("CACHE.INVALIDATE k AGAIN 1h", "1");
}

#[test]
fn past_their_limit_a_key_is_still_invalidated_and_may_renew_a_repeat_that_it_has() {
    let server = Server::with("cache.maxmemory-repeats 10kb");
    let replica = server.replica();
    let mut c = server.client();
    let kept = ask_for_repeats(&mut c, 200);
    c.expect("MSET hard old soft old", "OK");
    c.expect("CACHE.INVALIDATE hard AGAIN 1h", NO_REPEAT);
    c.expect("CACHE.INVALIDATE soft STALE 1h AGAIN 1h", NO_REPEAT);
    server.sync(&replica);
    for mut c in [server.client(), replica.client()] {
        c.expect("CACHE.MGET hard soft", "[[miss nil nil] [stale old nil]]");
        assert_eq!(c.stat("cache_repeats_pending"), kept);
    }
    atomically(&mut c, ["CACHE.INVALIDATE key:0 AGAIN 1ms", "SET key:0 old"]);
    c.eventually("EXISTS key:0", "0");

    c.configure("cache.maxmemory-repeats", "0");
    assert_eq!(ask_for_repeats(&mut c, 200), 200);
}

#[test]
fn a_long_key_counts_by_its_length_against_the_limit_on_repeats() {
    let server = Server::with("cache.maxmemory-repeats 1mb");
    let mut c = server.client();
    let long = "k".repeat(100_000);
    c.pipeline((0..50).map(|n| format!("CACHE.INVALIDATE {long}{n} AGAIN 1h")));
    assert!((1..=11).contains(&c.stat("cache_repeats_pending")));
}

#[test]
fn a_replica_and_a_restart_keep_every_repeat_whatever_their_own_limit() {
    let small = "cache.maxmemory-repeats 1kb";
    let mut primary = Server::with(&format!("appendonly yes\n{small}"));
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}\n{small}", primary.port));
    primary.sync(&replica);
    primary.client().configure("cache.maxmemory-repeats", "0");
    assert_eq!(ask_for_repeats(&mut primary.client(), 200), 200);
    replica.client().wait_for_stat("cache_repeats_pending", 200);
    primary.restart();
    assert_eq!(primary.client().stat("cache_repeats_pending"), 200);
}

#[test]
fn waiters_displace_a_twentieth_of_a_full_cache_and_the_rest_are_answered_at_once() {
    // This policy evicts the values before the lock, which lasts longer.
    let server = Server::with("maxmemory 40mb\nmaxmemory-policy volatile-ttl");
    let (mut c, mut callers) = (server.client(), connect(&server, 300));
    c.lock("CACHE.GETLOCK hot 1h");
    fill_up(&mut c);
    // The server takes the buffers of idle connections away, and their return is not our doing.
    callers.iter_mut().for_each(|c| _ = c.expect("PING", "PONG"));
    let keys = fill_up(&mut c);
    callers.iter_mut().for_each(|c| c.send("CACHE.GETLOCK hot WAIT 1h"));
    wait_until("all have asked", || c.stat("cache_waits") + c.stat("cache_waits_refused") == 300);
    let displaced = (keys - c.call("DBSIZE").int()) * 4096;
    assert!(displaced < 4 * MB, "{displaced} bytes of values were evicted");

    let parked = c.stat("cache_waiters");
    assert!((20..100).contains(&parked), "{parked}");
    assert_eq!(c.stat("cache_waits_refused"), 300 - parked);
    assert!((MB..=2 * MB).contains(&c.stat("cache_waiters_bytes")));
    c.expect("CACHE.WBCLAIM queue 1 WAIT 1h", "[]");

    c.expect("SET hot v", "OK");
    let replies: Vec<_> = callers.iter_mut().map(Client::receive).collect();
    let count = |answer| replies.iter().filter(|reply| reply.matches(answer)).count() as i64;
    assert_eq!((count("[hit v nil]"), count("[busy nil nil]")), (parked, 300 - parked));
    assert_eq!(c.stat("cache_waiters_bytes"), 0);
}

#[test]
fn waiters_are_not_limited_while_they_displace_nothing() {
    let server = Server::with("maxmemory 100mb\ncache.maxmemory-waiters 100kb");
    let mut c = server.client();
    c.lock("CACHE.GETLOCK hot 1h");
    let _waiters = [(); 10].map(|()| server.park("CACHE.GETLOCK hot WAIT 1h"));
    assert_eq!(c.stat("cache_waits_refused"), 0);

    c.configure("maxmemory", &(server.memory() * 10 / 8).to_string());
    c.expect("CACHE.GETLOCK hot WAIT 1h", "[busy nil nil]");
    c.configure("cache.maxmemory-waiters", "0");
    server.park("CACHE.GETLOCK hot WAIT 1h");
}

#[test]
fn waiters_that_were_parked_in_an_empty_cache_make_way_as_it_fills() {
    let server = Server::with("maxmemory 40mb\nmaxmemory-policy volatile-ttl");
    let mut c = server.client();
    c.lock("CACHE.GETLOCK hot 1h");
    let mut waiters = [(); 100].map(|()| server.park("CACHE.GETLOCK hot WAIT 1h"));
    wait_until("the waiters are within their limit", || {
        fill_up(&mut c);
        c.stat("cache_waiters_bytes") <= 2 * MB
    });
    waiters[99].expect_reply("[busy nil nil]");
    c.expect("SET hot v", "OK");
    waiters[0].expect_reply("[hit v nil]");
}

#[test]
fn past_their_limit_gates_shed_new_loads_until_old_ones_end() {
    let server = Server::with("cache.gates \"row:* concurrency=1000000\"");
    let mut c = server.client();
    c.configure("cache.maxmemory-gates", "10kb");
    // A load stays in flight when its key is deleted, so eviction cannot free what a gate keeps.
    let lines = (0..500).flat_map(|_| ["CACHE.GETLOCK row:1 1h", "DEL row:1"]).map(String::from);
    let answers: Vec<_> = c.pipeline(lines).into_iter().step_by(2).collect();
    let granted = answers.iter().take_while(|answer| answer.matches("[miss *")).count();
    assert!((20..60).contains(&granted), "{granted}");
    assert!(answers[granted..].iter().all(|answer| answer.matches("[shed nil nil]")));
    assert_eq!(c.call("CACHE.GATES")[0].field("in-flight"), &Reply::Int(granted as i64));
    c.lock("CACHE.GETLOCK ungated");

    c.expect(&format!("CACHE.UNLOCK row:1 {}", answers[0][2]), "0");
    c.lock("CACHE.GETLOCK row:2 1h");
    c.expect("CACHE.GETLOCK row:3", "[shed nil nil]");
    c.configure("cache.maxmemory-gates", "0");
    c.lock("CACHE.GETLOCK row:3");
}

#[test]
fn a_limit_is_a_share_a_size_or_none() {
    let mut server = Server::start();
    for (name, value) in [("repeats", "15%"), ("waiters", "64mb"), ("gates", "0")] {
        let (mut c, name) = (server.client(), format!("cache.maxmemory-{name}"));
        c.configure(&name, value);
        let shown = c.call(&format!("CONFIG GET {name}"));
        for bad in ["101%", "-1", "lots", "%", "1zb", "99999999999999999999gb"] {
            c.expect(&format!("CONFIG SET {name} {bad}"), "-ERR *");
        }
        c.expect("CONFIG REWRITE", "OK");
        server.restart();
        assert_eq!(server.client().call(&format!("CONFIG GET {name}")), shown);
    }
}

#[test]
fn the_shipped_configuration_drops_clients_that_do_not_read_and_no_others() {
    // A sixteenth of the shipped maxmemory, so these stand for 4,800 connections.
    let server = Server::with(&format!("{}\nmaxmemory 64mb", include_str!("../../redis.conf")));
    let mut ordinary = connect(&server, 300);
    let mut c = server.client();
    assert_eq!(c.stat("evicted_clients"), 0);
    c.expect(&format!("SETRANGE large {MB} v"), "*");
    let keys = fill_up(&mut c);

    let mut deaf = connect(&server, 30);
    let requests = Client::pack_all(&vec!["CACHE.GET large".into(); 12]);
    for (sent, client) in deaf.iter_mut().enumerate() {
        client.write(&requests);
        wait_until("the requests are served or dropped", || {
            c.stat("cache_hit") >= 12 * (sent as i64 + 1) || c.stat("evicted_clients") > 0
        });
    }
    wait_until("most are dropped", || {
        c.stat("evicted_clients") >= 25 || c.call("DBSIZE").int() < 9
    });
    let left = c.call("DBSIZE").int();
    assert!(left > keys * 2 / 3, "{left} of {keys} keys are left");
    ordinary.iter_mut().for_each(|c| _ = c.expect("PING", "PONG"));
}

#[test]
fn a_waiter_that_the_server_evicts_is_passed_over() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let mut large = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    let mut next = server.park("CACHE.GETLOCK k 1h WAIT 1h");
    large.send(&format!("ECHO {}", "x".repeat(2 * MB as usize)));
    c.configure("maxmemory-clients", "1mb");
    c.wait_for_stat("evicted_clients", 1);
    assert!(large.try_receive().is_err());
    assert_eq!(c.stat("cache_waiters"), 1);
    c.expect("DEL k", "1");
    next.expect_reply("[miss nil <token>]");
}

#[test]
fn a_waiter_that_makes_way_is_answered_from_its_own_database() {
    let server = Server::with("maxmemory 40mb\nmaxmemory-policy volatile-ttl");
    let (mut c, mut waiters) = (server.client(), connect(&server, 100));
    c.all(["SET hot other-database", "SELECT 1", "CACHE.GETLOCK hot 1h"]);
    for waiter in &mut waiters {
        waiter.expect("SELECT 1", "OK");
        waiter.send("CACHE.GETLOCK hot WAIT 1h");
    }
    c.wait_for_stat("cache_waiters", 100);
    wait_until("the waiters are within their limit", || {
        fill_up(&mut c);
        c.stat("cache_waiters_bytes") <= 2 * MB
    });
    c.expect("SET hot own-database", "OK");
    for waiter in &mut waiters {
        let reply = waiter.receive();
        assert!(
            reply.matches("[busy nil nil]") || reply.matches("[hit own-database nil]"),
            "{reply}"
        );
    }
}
