//! What Redis's own commands can do to a key, in each state that the module can leave it in.

use crate::support::scenes::has_active_defrag;
use crate::support::scenes::{assert_in_step, atomically, every_command, let_pass};
use crate::support::{Client, Reply, Server, wait_until};

/// How to bring the key `@` into each state. `$` is the token that the previous step returned.
const STATES: &[&str] = &[
    "CACHE.SETJITTER @ v 1h",
    "CACHE.GETLOCK @ 1h",
    "CACHE.GETLOCK @ 1ms",
    "CACHE.GETLOCK @ 1h; CACHE.UNLOCK @ $ FAILED 1h",
    "CACHE.SETJITTER @ v 1h; CACHE.GETLOCK @ 1h EARLY 2h",
    "CACHE.LOGICALSET @ v 1h",
    "CACHE.LOGICALSET @ v 1ms STALE 1h",
    "SET @ v; CACHE.INVALIDATE @ STALE 1h; CACHE.LOGICALGET @ 1h",
    "CACHE.GETLOCK @ 1h; CACHE.INVALIDATE @ STALE 1h",
    "CACHE.SETNULL @ 1h",
    "CACHE.SETJITTER @ v 1h VERSION 5 TAGS 2 shared @",
    "CACHE.INVALIDATE @ VERSION 5 HOLD 1h",
    "CACHE.BFRESERVE @ 0.01 100; CACHE.BFADD @ a",
    "CACHE.BFINSERT @ CAPACITY 1 ITEMS a b c d",
    "CACHE.BFREBUILD @ BEGIN 0.01 100; CACHE.BFADD @ a",
    "CACHE.BFRESERVE @ 0.01 100; CACHE.BFREBUILD @ BEGIN 0.01 100; CACHE.BFADD @ a",
    "CACHE.WBSET @ dirty v",
    "CACHE.WBSET @ dirty v; CACHE.WBCLAIM @ 1 1h; CACHE.WBSET @ dirty w",
];

fn start() -> Server {
    Server::with("cache.late-fill-ms 3600000")
}

fn enter(c: &mut Client, state: &str, key: &str) {
    let mut token = String::new();
    for step in state.split("; ") {
        let reply = c.call(&step.replace('@', key).replace('$', &token));
        assert!(!reply.matches("-*"), "{step}: {reply}");
        if reply.matches("[* <token>]") {
            token = reply[2].text();
        }
        // The state is the one that follows this deadline, which must not pass during a check.
        if step.contains(" 1ms") {
            let_pass(c, 1);
        }
    }
}

/// Runs `check` with `k` in each state, and compares a replica after each.
fn in_each_state(check: impl Fn(&mut Client, &str)) {
    let server = start();
    let (replica, mut c) = (server.replica(), server.client());
    for state in STATES {
        c.expect("SELECT 0", "OK");
        c.expect("FLUSHALL", "OK");
        enter(&mut c, state, "k");
        check(&mut c, state);
        assert_in_step(&server, &replica);
    }
}

fn contents(c: &mut Client, key: &str) -> [Reply; 3] {
    ["TYPE", "DEBUG DIGEST-VALUE", "PEXPIRETIME"].map(|ask| c.call(&format!("{ask} {key}")))
}

#[test]
fn a_key_that_is_renamed_moved_swapped_restored_or_reloaded_stays_the_same() {
    in_each_state(|c, state| {
        let before = contents(c, "k");
        let check = |c: &mut Client, key| assert_eq!(contents(c, key), before, "{state}");
        c.expect("RENAME k renamed", "OK");
        check(c, "renamed");
        c.expect("MOVE renamed 1", "1");
        c.expect("SWAPDB 0 1", "OK");
        check(c, "renamed");
        let (dump, expiry) = (c.call("DUMP renamed"), before[2].int().max(0).to_string());
        let restore = [b"RESTORE", &b"k"[..], expiry.as_bytes(), dump.bytes(), b"ABSTTL"];
        assert!(c.call_args(restore).matches("OK"), "{state}");
        check(c, "k");
        c.expect("DEBUG RELOAD", "OK");
        check(c, "k");
        assert!(c.call("MEMORY USAGE k").int() > 0);
    });
}

#[test]
fn a_copy_answers_as_its_source_does_and_shares_nothing_with_it() {
    in_each_state(|c, state| {
        c.expect("COPY k copy", "1");
        for ask in ["TYPE @", "PEXPIRETIME @", "CACHE.VALUE @", "CACHE.BFMEXISTS @ a b"] {
            let [source, copy] = ["k", "copy"].map(|key| c.call(&ask.replace('@', key)));
            assert_eq!(source, copy, "{state}: {ask}");
        }
        let before = contents(c, "copy");
        for change in ["CACHE.INVALIDATE k STALE 1m", "CACHE.BFADD k z", "CACHE.WBSET k d z"] {
            c.call(change);
        }
        c.expect("UNLINK k", "1");
        assert_eq!(contents(c, "copy"), before, "{state}");
    });
}

#[test]
fn every_way_of_removing_a_key_leaves_nothing_of_it() {
    let removals =
        ["DEL k", "UNLINK k", "PEXPIRE k 1", "EXPIRE k -1", "FLUSHALL ASYNC", "FLUSHDB SYNC"];
    in_each_state(|c, state| {
        for removal in removals {
            c.call(removal);
            c.eventually("EXISTS k", "0");
            c.wait_for_stat("cache_wb_backlog", 0);
            c.lock("CACHE.GETLOCK k");
            c.expect("DEL k", "1");
            enter(c, state, "k");
        }
    });
}

#[test]
fn every_command_answers_a_key_in_any_state_and_a_wrong_type_changes_nothing() {
    in_each_state(|c, state| {
        for line in every_command(c).into_iter().filter(|line| line.contains('@')) {
            for position in line.split(' ').filter(|word| word.starts_with('@')) {
                c.expect("FLUSHALL", "OK");
                enter(c, state, position);
                let before = c.call("DEBUG DIGEST");
                let reply = c.call(line);
                assert!(!reply.matches("*internal error*"), "{state}; {line}");
                if reply.matches("-*") {
                    assert_eq!(c.call("DEBUG DIGEST"), before, "{state}; {line}: {reply}");
                }
            }
        }
        c.expect("FLUSHALL", "OK");
    });
}

#[test]
fn a_longer_expiry_or_none_extends_no_value_marker_lock_or_backoff() {
    let server = start();
    let mut c = server.client();
    for extension in ["PERSIST k", "EXPIRE k 86400"] {
        for state in ["CACHE.LOGICALSET k v 20ms 0 STALE 20ms", "CACHE.SETNULL k 20ms 0"] {
            atomically(&mut c, ["DEL k", state, extension]);
            let_pass(&mut c, 41);
            c.expect("CACHE.GET k", "[miss nil nil]");
        }
        atomically(&mut c, ["DEL k", "CACHE.GETLOCK k 20ms", extension]);
        let token = c.lock("CACHE.GETLOCK k 1h WAIT 1m");
        atomically(&mut c, [&format!("CACHE.UNLOCK k {token} FAILED 20ms"), extension]);
        c.eventually("CACHE.GETLOCK k", "[miss nil <token>]");
    }
}

#[test]
fn a_shorter_expiry_is_not_undone_by_a_later_lock() {
    let server = start();
    let mut c = server.client();
    let steps = ["CACHE.LOGICALSET k v 1h", "PEXPIRE k 20", "CACHE.GETLOCK k 1h EARLY 2h"];
    atomically(&mut c, steps);
    c.eventually("CACHE.LOGICALGET k", "[busy nil nil]");
}

#[test]
fn whatever_takes_a_lock_away_or_puts_a_value_there_wakes_its_waiter() {
    let server = start();
    let mut c = server.client();
    let (promoted, served) = ("[miss nil <token>]", "[hit row nil]");
    for (operation, reply) in [
        ("RENAME k elsewhere", promoted),
        ("MOVE k 2", promoted),
        ("SWAPDB 0 2", promoted),
        ("UNLINK k", promoted),
        ("PEXPIRE k 1", promoted),
        ("FLUSHDB", promoted),
        ("FLUSHALL ASYNC", promoted),
        ("RENAME row k", served),
        ("COPY row k REPLACE", served),
        ("SWAPDB 0 1", served),
        ("RESTORE", served),
        ("SUNIONSTORE k set", "-WRONGTYPE *"),
    ] {
        atomically(&mut c, ["FLUSHALL", "CACHE.LOGICALSET row row 1h", "COPY row k DB 1"]);
        c.expect("SADD set member", "1");
        let token = c.lock("CACHE.GETLOCK k 1h");
        let mut waiter = server.park("CACHE.GETLOCK k 1h WAIT 1h");
        if operation == "RESTORE" {
            let dump = c.call("DUMP row");
            c.call_args([b"RESTORE", &b"k"[..], b"0", dump.bytes(), b"REPLACE"]);
        } else {
            c.call(operation);
        }
        let answer = waiter.receive();
        assert!(answer.matches(reply), "{operation}: {answer}");
        let fill = c.call(&format!("CACHE.SETJITTER k old 1h TOKEN {token}"));
        assert!(fill.matches("nil") || fill.matches("-WRONGTYPE *"), "{operation}: {fill}");
    }
}

#[test]
fn a_queue_that_arrives_under_a_waiting_worker_is_claimed() {
    let server = start();
    let mut c = server.client();
    let mut workers = ["renamed", "copied", "moved", "restored"]
        .map(|queue| server.park(&format!("CACHE.WBCLAIM {queue} 1 WAIT 1h")));
    c.expect("CACHE.WBSET q dirty v", "OK");
    let dump = c.call("DUMP q");
    c.call_args([b"RESTORE", &b"restored"[..], b"0", dump.bytes()]);
    atomically(&mut c, ["COPY q copied", "COPY q moved DB 1", "RENAME q renamed"]);
    atomically(&mut c, ["SELECT 1", "MOVE moved 0"]);
    for worker in &mut workers {
        worker.expect_reply("[[dirty v *]]");
    }
}

#[test]
fn active_defrag_moves_keys_in_every_state_and_changes_none() {
    let server = Server::with(
        "cache.late-fill-ms 3600000\nhz 100\nactive-defrag-ignore-bytes 1\n\
         active-defrag-threshold-lower 0\nactive-defrag-cycle-min 50\n\
         active-defrag-cycle-max 75\nactive-defrag-max-scan-fields 100",
    );
    let mut c = server.client();
    if !has_active_defrag(&mut c) {
        return;
    }
    for (index, state) in STATES.iter().filter(|state| !state.contains('$')).enumerate() {
        let fill = |n| state.replace('@', &format!("{index}:{n}"));
        let lines = (0..1000).map(fill).collect::<Vec<_>>();
        c.pipeline(lines.iter().flat_map(|steps| steps.split("; ").map(String::from)));
        c.pipeline((0..1000).filter(|n| n % 4 != 0).map(|n| format!("DEL {index}:{n}")));
    }
    // Long enough to be defragmented in steps.
    c.pipeline((0..8000).map(|n| format!("CACHE.WBSET long:{} dirty:{n} value-{n}", n % 2)));
    c.expect("DEL long:0", "1");
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiter = server.park("CACHE.GETLOCK k WAIT 1h");
    let (digest, keys) = (c.call("DEBUG DIGEST"), c.call("DBSIZE").int());

    c.expect("CONFIG RESETSTAT", "OK");
    c.configure("activedefrag", "yes");
    wait_until("every key has been visited", || {
        c.stat("active_defrag_key_hits") + c.stat("active_defrag_key_misses") >= keys
    });
    assert!(c.stat("active_defrag_hits") > 0);
    assert_eq!(c.call("DEBUG DIGEST"), digest);
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {token}"), "3600000");
    waiter.expect_reply("[hit row nil]");
    c.expect("FLUSHALL", "OK");
}
