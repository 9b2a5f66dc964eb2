//! What Redis can do to a client or to the whole server while callers wait.

use crate::support::scenes::{InFlight, assert_in_step, atomically, let_pass};
use crate::support::{Client, Server};

const WAIT_FOR_K: &str = "CACHE.GETLOCK k 1h WAIT 1h";

/// The id of the client that has been parked for longest.
fn oldest_waiter(c: &mut Client) -> u64 {
    let list = c.call("CLIENT LIST").text();
    let id = |line: &str| line.strip_prefix("id=")?.split(' ').next()?.parse().ok();
    list.lines().filter(|line| line.contains(" flags=b ")).filter_map(id).min().expect("a waiter")
}

/// Makes each kind of timer fall due in the same instant as `freeze` stops writes. Returns a reader
/// and a worker whose turn has come, once the timers have had their chance to misbehave.
fn fall_due_under(server: &Server, freeze: &str) -> [Client; 2] {
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let waiters = [WAIT_FOR_K, "CACHE.WBCLAIM q 1 1h WAIT 1h"].map(|line| server.park(line));
    let run_out = format!("CACHE.RENEW k {token} 1ms");
    let race = ["CACHE.INVALIDATE raced AGAIN 1ms", "SET raced old"];
    atomically(&mut c, [&run_out, "CACHE.WBSET q dirty v", race[0], race[1], freeze]);
    waiters
}

fn assert_nothing_is_written(server: &Server) {
    let mut c = server.client();
    let_pass(&mut c, 50);
    c.expect("GET raced", "old");
    let counts = ["waiters", "locks_granted", "wb_claimed", "repeats_fired"];
    assert_eq!(counts.map(|name| c.stat(&format!("cache_{name}"))), [2, 1, 0, 0]);
}

fn assert_timers_catch_up(server: &Server, [mut reader, mut worker]: [Client; 2]) {
    reader.expect_reply("[miss nil <token>]");
    worker.expect_reply("[[dirty v *]]");
    server.client().eventually("EXISTS raced", "0");
}

/// A replica that has stopped applying its primary's writes.
fn stalled_replica(primary: &Server) -> Server {
    let replica = primary.replica();
    replica.client().expect("CLIENT PAUSE 600000 WRITE", "OK");
    replica
}

#[test]
fn locks_that_run_out_during_a_write_pause_are_passed_on_after_it() {
    let server = Server::start();
    let replica = server.replica();
    let waiters = fall_due_under(&server, "CLIENT PAUSE 600000 WRITE");
    assert_nothing_is_written(&server);
    server.client().expect("CLIENT UNPAUSE", "OK");
    assert_timers_catch_up(&server, waiters);
    assert_in_step(&server, &replica);
}

#[test]
fn a_pause_of_all_clients_that_ends_by_itself_holds_timers_back_likewise() {
    let server = Server::start();
    let waiters = fall_due_under(&server, "CLIENT PAUSE 100 ALL");
    assert_timers_catch_up(&server, waiters);
}

#[test]
fn a_wait_ends_on_time_during_a_write_pause() {
    let server = Server::start();
    let (mut c, mut waiter) = (server.client(), server.client());
    c.lock("CACHE.GETLOCK k 1h");
    waiter.send("CACHE.GETLOCK k WAIT 500ms");
    c.wait_for_stat("cache_waits", 1);
    atomically(&mut c, ["CACHE.INVALIDATE k", "CLIENT PAUSE 600000 WRITE"]);
    waiter.expect_reply("[busy nil nil]");
    c.expect("EXISTS k", "0");
}

#[test]
fn failover_writes_nothing_while_it_waits_and_then_releases_the_waiters() {
    let old = Server::start();
    let new = stalled_replica(&old);
    let waiters = fall_due_under(&old, "FAILOVER");
    assert_nothing_is_written(&old);
    let mut c = new.client();
    c.expect("CLIENT UNPAUSE", "OK");
    for mut waiter in waiters {
        let reply = waiter.receive();
        assert!(reply.matches("-UNBLOCKED *") || reply.matches("-REDIRECT *"), "{reply}");
    }
    c.eventually("ROLE", "[master *");
    c.eventually("EXISTS raced", "0");
    c.lock("CACHE.GETLOCK k 1h");
    c.expect("CACHE.WBCLAIM q 1 1h", "[[dirty v *]]");
    assert_in_step(&new, &old);
    assert_eq!(old.client().stat("cache_repeats_fired"), 0);
}

#[test]
fn an_aborted_failover_lets_the_timers_catch_up() {
    let server = Server::start();
    let _replica = stalled_replica(&server);
    let waiters = fall_due_under(&server, "FAILOVER");
    assert_nothing_is_written(&server);
    server.client().expect("FAILOVER ABORT", "OK");
    assert_timers_catch_up(&server, waiters);
}

#[test]
fn replicaof_releases_the_waiters_and_replaces_the_work_with_the_new_primarys() {
    let (server, other) = (Server::start(), Server::start());
    let mut c = server.client();
    let lost = InFlight::begin(&mut c, "lost:");
    let waiters = lost.park(&server);
    let kept = InFlight::begin(&mut other.client(), "kept:");
    c.expect(&format!("REPLICAOF 127.0.0.1 {}", other.port), "OK");
    for mut waiter in waiters {
        waiter.expect_reply("-UNBLOCKED *");
    }
    assert_in_step(&other, &server);
    c.wait_for_stat("cache_repeats_pending", 1);
    c.expect("CACHE.GETLOCK k WAIT 1h", "-READONLY *");

    c.expect("REPLICAOF NO ONE", "OK");
    c.expect(&format!("CACHE.SETJITTER lost:locked old 1h TOKEN {}", lost.token), "nil");
    kept.finish_after_failover(|line| c.call(line));
    assert_eq!(c.stat("cache_waiters"), 0);
}

#[test]
fn shutdown_ends_every_wait_and_the_work_goes_on_after_the_restart() {
    let mut server = Server::start();
    let work = InFlight::begin(&mut server.client(), "");
    let waiters = work.park(&server);
    server.restart();
    for mut waiter in waiters {
        assert!(waiter.try_receive().is_err_and(|error| !error.is_timeout()));
    }
    let mut c = server.client();
    work.finish(|line| c.call(line));
}

#[test]
fn a_shutdown_that_waits_for_a_replica_holds_timers_back() {
    let server = Server::with("shutdown-timeout 600");
    let _replica = stalled_replica(&server);
    // SHUTDOWN cannot be in a transaction, so it takes over from a pause.
    let waiters = fall_due_under(&server, "CLIENT PAUSE 600000 WRITE");
    let (_operator, mut c) = (server.park("SHUTDOWN NOSAVE"), server.client());
    c.expect("CLIENT UNPAUSE", "OK");
    assert_nothing_is_written(&server);
    c.expect("SHUTDOWN ABORT", "OK");
    assert_timers_catch_up(&server, waiters);
}

#[test]
fn client_unblock_answers_as_a_timeout_would_and_takes_no_lock() {
    let server = Server::start();
    let mut c = server.client();
    for (line, timed_out) in [(WAIT_FOR_K, "[busy nil nil]"), ("CACHE.WBCLAIM q 1 WAIT 1h", "[]")] {
        for (mode, reply) in [("TIMEOUT", timed_out), ("ERROR", "-UNBLOCKED *")] {
            c.lock("CACHE.GETLOCK k 1h");
            let mut waiter = server.park(line);
            let unblock = format!("CLIENT UNBLOCK {} {mode}", oldest_waiter(&mut c));
            atomically(&mut c, ["DEL k", &unblock]);
            waiter.expect_reply(reply);
            waiter.expect("PING", "PONG");
            c.expect("DBSIZE", "0");
            assert_eq!((c.stat("cache_waiters"), c.stat("blocked_clients")), (0, 0));
        }
    }
}

#[test]
fn a_waiter_killed_as_its_turn_comes_is_passed_over() {
    let server = Server::start();
    let mut c = server.client();
    for kill_first in [true, false] {
        c.lock("CACHE.GETLOCK k 1h");
        let [mut killed, mut next] = [(); 2].map(|()| server.park(WAIT_FOR_K));
        let kill = format!("CLIENT KILL ID {}", oldest_waiter(&mut c));
        atomically(&mut c, if kill_first { [&kill, "DEL k"] } else { ["DEL k", &kill] });
        assert!(killed.try_receive().is_err());
        let token = &next.expect_reply("[miss nil <token>]")[2];
        c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    }
    assert_eq!((c.stat("cache_locks_granted"), c.stat("cache_waiters")), (4, 0));
}

#[test]
fn a_waiter_that_dies_around_its_promotion_costs_the_next_one_a_lock_at_most() {
    let server = Server::start();
    let mut c = server.client();
    for round in 0..30 {
        c.lock("CACHE.GETLOCK k 1h");
        let doomed = server.park("CACHE.GETLOCK k 10ms WAIT 1h");
        let mut next = server.park(WAIT_FOR_K);
        let kill = format!("CLIENT KILL ID {}", oldest_waiter(&mut c));
        c.send("DEL k");
        if round % 2 == 0 {
            drop(doomed);
        }
        server.client().call(&kill);
        c.expect_reply("1");
        let token = &next.expect_reply("[miss nil <token>]")[2];
        c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    }
    assert_eq!((c.stat("cache_waiters"), c.stat("blocked_clients")), (0, 0));
}

#[test]
fn commands_pipelined_behind_a_wait_run_after_it_in_order() {
    let server = Server::start();
    let mut c = server.client();
    c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park(WAIT_FOR_K);
    ["DEL k", "RESET"].into_iter().for_each(|line| waiter.send(line));
    c.expect("SET k row", "OK");
    ["[hit row nil]", "1", "RESET"].into_iter().for_each(|reply| _ = waiter.expect_reply(reply));
}

#[test]
fn transactions_and_scripts_never_wait_and_waiters_see_only_their_outcome() {
    let server = Server::start();
    let replica = server.replica();
    let mut c = server.client();
    let lines = [WAIT_FOR_K, "CACHE.WBCLAIM q 1 WAIT 1h", "DEL k", "SET k draft", "SET k row"];
    let calls = lines.map(|line| format!("redis.call('{}')", line.replace(' ', "','")));
    let body = format!("return {{{}}}", calls.join(","));
    let library = format!("#!lua name=l\nredis.register_function('f', function() {body} end)");
    assert!(c.call_args(["FUNCTION", "LOAD", &library]).matches("l"));
    for way in 0..3 {
        c.lock("CACHE.GETLOCK k 1h");
        let mut waiter = server.park(WAIT_FOR_K);
        let replies = match way {
            0 => atomically(&mut c, lines),
            1 => c.call_args(["EVAL", &body, "0"]),
            _ => c.call("FCALL f 0"),
        };
        assert!(replies.matches("[[busy nil nil] [] 1 OK OK]"), "{replies}");
        waiter.expect_reply("[hit row nil]");
        assert_in_step(&server, &replica);
        c.expect("DEL k", "1");
    }
    let write = "return redis.call('CACHE.GETLOCK','k')";
    assert!(c.call_args(["EVAL_RO", write, "0"]).matches("-ERR Write commands are not allowed *"));
}

#[test]
fn timers_do_not_write_in_the_middle_of_a_slow_script() {
    let server = Server::with("busy-reply-threshold 1");
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park(WAIT_FOR_K);
    let script = "
        local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
        redis.call('CACHE.UNLOCK', 'k', ARGV[1])
        redis.call('CACHE.INVALIDATE', 'raced', 'AGAIN', '1ms')
        redis.call('SET', 'raced', 'old')
        local start = now()
        while now() < start + 50 do end
        return {redis.call('EXISTS', 'k'), redis.call('GET', 'raced')}";
    assert_eq!(c.call_args(["EVAL", script, "0", &token]).to_string(), "[0 old]");
    waiter.expect_reply("[miss nil <token>]");
    c.eventually("EXISTS raced", "0");
}

#[test]
fn a_timers_write_aborts_a_watch_as_a_commands_does() {
    let server = Server::start();
    let mut watchers = ["k", "q", "raced"].map(|key| (key, server.client()));
    let waiters = fall_due_under(&server, "CLIENT PAUSE 600000 WRITE");
    for (key, watcher) in &mut watchers {
        watcher.expect(&format!("WATCH {key}"), "OK");
    }
    server.client().expect("CLIENT UNPAUSE", "OK");
    assert_timers_catch_up(&server, waiters);
    for (_, watcher) in &mut watchers {
        watcher.expect("MULTI", "OK");
        watcher.expect("EXEC", "nil");
    }
}

#[test]
fn full_memory_refuses_a_waiter_its_lock_and_leaves_every_way_out_open() {
    let server = Server::with("maxmemory-policy noeviction");
    let mut c = server.client();
    let work = InFlight::begin(&mut c, "work:");
    let [mut reader, mut worker] = fall_due_under(&server, "CONFIG SET maxmemory 1");
    reader.expect_reply("-OOM *");
    let sequence = &worker.expect_reply("[[dirty v *]]")[0][2];
    c.expect(&format!("CACHE.WBACK q 1h dirty {sequence}"), "1");
    c.wait_for_stat("cache_repeats_fired", 1);
    c.expect("CACHE.LOGICALGET work:stale", "[stale old nil]");
    c.expect("CACHE.BLOOMGET row work:filter never", "[absent nil nil]");
    c.expect("CACHE.BFADD work:filter late", "1");
    c.expect("CACHE.WBSET q dirty w", "-OOM *");
    c.expect(&format!("CACHE.SETJITTER work:locked row 1h TOKEN {}", work.token), "-OOM *");
    c.configure("maxmemory", "0");
    c.expect(&format!("CACHE.SETJITTER work:locked row 1h 0 TOKEN {}", work.token), "3600000");
}
