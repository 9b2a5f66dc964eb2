//! A caller parked at a gate has the guarantees of any other waiter. Slots move in `cluster`.

use crate::support::gates::{assert_gate, gated, wait_for_gate};
use crate::support::scenes::{assert_in_step, atomically, let_pass};
use crate::support::{Client, Server, wait_until};

/// A server whose gate has no slot left, and the command that gives one back.
fn with_a_full_gate() -> (Server, Client, String) {
    let (server, mut c) = gated("* concurrency=1 queue=100");
    let token = c.lock("CACHE.GETLOCK running 1h");
    (server, c, format!("CACHE.UNLOCK running {token}"))
}

/// Parks `caller` at the head of the queue, on `first`, and returns one behind it, on `second`.
fn park_with_one_behind(server: &Server, caller: &mut Client) -> Client {
    caller.send("CACHE.GETLOCK first 1h WAIT 1h");
    wait_for_gate(&mut server.client(), "queued 1");
    server.park("CACHE.GETLOCK second 1h WAIT 1h")
}

#[track_caller]
fn assert_only_the_second_was_admitted(c: &mut Client, mut second: Client) {
    second.receive_lock();
    c.expect("KEYS *", "[second]");
    assert_gate(c, "in-flight 1, granted 2, queued 0, failed 0");
    assert_eq!(c.stat("cache_waiters"), 0);
}

#[test]
fn a_queued_caller_gets_one_reply_by_its_timeout() {
    let (_server, mut c, unlock) = with_a_full_gate();
    let replies = c.all(["CACHE.GETLOCK k WAIT 20ms", "PING"]);
    assert!(replies[0].matches("[busy nil nil]") && replies[1].matches("PONG"), "{replies:?}");
    let counts = ["cache_waits", "cache_wait_timeouts", "blocked_clients"];
    assert_eq!(counts.map(|name| c.stat(name)), [1, 1, 0]);

    // It has left nothing in the queue to hold a newcomer back.
    assert!(atomically(&mut c, [&unlock, "CACHE.GETLOCK new"]).matches("[1 [miss nil <token>]]"));
    assert_gate(&mut c, "queued 0, shed 0");
}

#[test]
fn a_queued_caller_whose_permission_is_revoked_takes_no_slot() {
    for revocation in ["resetkeys", "resetkeys %R~*", "-@all"] {
        let (server, mut c, unlock) = with_a_full_gate();
        let mut revoked = server.client();
        revoked.all(["ACL SETUSER u on >password +@all ~*", "AUTH u password"]);
        let second = park_with_one_behind(&server, &mut revoked);
        atomically(&mut c, [unlock, format!("ACL SETUSER u {revocation}")]);
        revoked.expect_reply("-NOPERM *");
        assert_only_the_second_was_admitted(&mut c, second);
    }
}

#[test]
fn a_queued_caller_that_disconnects_gives_up_its_place() {
    let (server, mut c, unlock) = with_a_full_gate();
    let mut gone = server.client();
    let second = park_with_one_behind(&server, &mut gone);
    drop(gone);
    wait_for_gate(&mut c, "queued 1");
    c.expect(&unlock, "1");
    assert_only_the_second_was_admitted(&mut c, second);
}

#[test]
fn a_queued_caller_that_is_unblocked_or_killed_as_its_turn_comes_is_passed_over() {
    for (command, reply) in [
        ("CLIENT UNBLOCK # TIMEOUT", Some("[busy nil nil]")),
        ("CLIENT UNBLOCK # ERROR", Some("-UNBLOCKED *")),
        ("CLIENT KILL ID #", None),
    ] {
        let (server, mut c, unlock) = with_a_full_gate();
        let mut first = server.client();
        let command = command.replace('#', &first.call("CLIENT ID").to_string());
        let second = park_with_one_behind(&server, &mut first);
        atomically(&mut c, [unlock, command]);
        match reply {
            Some(reply) => _ = (first.expect_reply(reply), first.expect("PING", "PONG")),
            None => assert!(first.try_receive().is_err()),
        }
        assert_only_the_second_was_admitted(&mut c, second);
    }
}

#[test]
fn a_write_pause_holds_admissions_back_but_not_timeouts() {
    let (server, mut c, unlock) = with_a_full_gate();
    let replica = server.replica();
    let (mut patient, mut hurried) = (server.park("CACHE.GETLOCK a 1h WAIT 1h"), server.client());
    hurried.send("CACHE.GETLOCK b WAIT 500ms");
    c.wait_for_stat("cache_waits", 2);
    atomically(&mut c, [&unlock, "CLIENT PAUSE 600000 WRITE"]);
    hurried.expect_reply("[busy nil nil]");
    let_pass(&mut c, 20);
    assert_gate(&mut c, "granted 1, queued 1");
    c.expect("DBSIZE", "0");

    c.expect("CLIENT UNPAUSE", "OK");
    patient.receive_lock();
    assert_in_step(&server, &replica);
}

#[test]
fn a_failover_releases_the_queue_and_admits_nobody_meanwhile() {
    let (old, mut c, unlock) = with_a_full_gate();
    let new = old.replica();
    let queued = ["a", "a", "b"].map(|key| old.park(&format!("CACHE.GETLOCK {key} WAIT 1h")));
    atomically(&mut c, [&unlock, "FAILOVER"]);
    for mut caller in queued {
        let reply = caller.receive();
        assert!(reply.matches("-UNBLOCKED *") || reply.matches("-REDIRECT *"), "{reply}");
    }
    new.client().eventually("ROLE", "[master *");
    assert_in_step(&new, &old);
    assert_gate(&mut old.client(), "in-flight 0, granted 1, queued 0");
}

#[test]
fn a_primary_that_is_demoted_and_promoted_again_starts_with_an_empty_queue() {
    let ((server, mut c, _), other) = (with_a_full_gate(), Server::start());
    let mut queued = server.park("CACHE.GETLOCK k WAIT 1h");
    c.all([&format!("REPLICAOF 127.0.0.1 {}", other.port), "REPLICAOF NO ONE"]);
    queued.expect_reply("-UNBLOCKED *");
    c.lock("CACHE.GETLOCK new");
    assert_gate(&mut c, "in-flight 1, queued 0");
}

#[test]
fn full_memory_refuses_each_queued_caller_its_lock_and_loses_no_slot() {
    let (server, mut c, unlock) = with_a_full_gate();
    let queued = ["a", "b"].map(|key| server.park(&format!("CACHE.GETLOCK {key} WAIT 1h")));
    atomically(&mut c, [&unlock, "CONFIG SET maxmemory-policy noeviction maxmemory 1"]);
    queued.into_iter().for_each(|mut caller| _ = caller.expect_reply("-OOM *"));
    assert_gate(&mut c, "in-flight 0, queued 0");
}

#[test]
fn queued_callers_stay_within_the_memory_for_waiters() {
    let (server, mut c, _) = with_a_full_gate();
    // The limit binds only on a server that is nearly full.
    c.expect("SETRANGE ballast 40000000 x", "40000001");
    let used = c.stat("used_memory");
    c.configure("maxmemory", &(used + used / 5).to_string());
    c.configure("cache.maxmemory-waiters", "200000");

    let mut callers = [(); 20].map(|()| server.client());
    for (n, caller) in (1..).zip(&mut callers) {
        caller.send(&format!("CACHE.GETLOCK k{n} WAIT 1h"));
        wait_until("the caller is parked or refused", || {
            c.stat("cache_waiters") + c.stat("cache_waits_refused") == n
        });
    }
    let parked = c.stat("cache_waiters");
    assert!((1..=5).contains(&parked), "{parked}");
    assert_gate(&mut c, &format!("queued {parked}"));
    for refused in &mut callers[parked as usize..] {
        refused.expect_reply("[busy nil nil]");
    }
    drop(callers);
    c.wait_for_stat("cache_waiters_bytes", 0);
    assert_gate(&mut c, "queued 0");
}

#[test]
fn a_queued_caller_is_woken_by_a_write_that_creates_its_key() {
    let (server, mut c, _) = with_a_full_gate();
    let mut queued = server.park("CACHE.GETLOCK k WAIT 1h");
    c.call("CACHE.SETJITTER k v 1h");
    // The timer has run by now, but the line's routine visit is a second away.
    let_pass(&mut c, 10);
    assert_gate(&mut c, "queued 0");
    queued.expect_reply("[hit v nil]");
}
