//! Replacing a filter that stays in service.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

use super::rows::{add, assert_guards, assert_holds, assert_open, begin, count, reserve};
use crate::support::{Client, Server, wait_until};

#[track_caller]
fn commit(client: &mut Client, token: &str, reply: &str) {
    client.expect(&format!("CACHE.BFREBUILD f COMMIT {token}"), reply);
}

#[test]
fn a_rebuild_drops_deleted_rows_and_keeps_the_expiry() {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 2000 EXPANSION 4");
    client.expect("EXPIRE f 10000", "1");
    add(&mut client, "f", 0..2000);
    let token = begin(&mut client, "f", "1e-9 1000");
    add(&mut client, "f", 1000..3000);
    assert_guards(&mut client, "f", 0..3000);
    client.expect("CACHE.INSPECT f", "[type filter guards 1 * rebuild open rebuild-items 2000*");
    commit(&mut client, &token, "OK");
    assert_guards(&mut client, "f", 1000..3000);
    assert_eq!(count(&mut client, "CACHE.BFCHECK f", 0..1000), 0);
    client.expect("CACHE.BFINFO f EXPANSION", "[4]");
    assert!(client.call("TTL f").int() > 0);
}

#[test]
fn a_first_load_guards_only_once_committed() {
    let server = Server::start();
    let mut client = server.client();
    let abandoned = begin(&mut client, "f", "0.01 1000");
    client.expect(&format!("CACHE.BFREBUILD f ABORT {abandoned}"), "OK");
    assert_open(&mut client, "f", "missing");
    let token = begin(&mut client, "f", "0.01 1000");
    add(&mut client, "f", 0..1000);
    assert_open(&mut client, "f", "first-load");
    commit(&mut client, &token, "OK");
    assert_guards(&mut client, "f", 0..1000);
}

#[test]
fn only_the_open_rebuild_can_be_ended() {
    let server = Server::start();
    let mut client = server.client();
    let not_open = "-ERR this token's rebuild is not the open one";
    reserve(&mut client, "f", "0.01 1000");
    add(&mut client, "f", 0..1000);
    let (first, second) = (begin(&mut client, "f", "0.01 10"), begin(&mut client, "f", "0.01 10"));
    commit(&mut client, &first, not_open);
    commit(&mut client, "nonsense", not_open);
    client.expect(&format!("CACHE.BFREBUILD f ABORT {first}"), not_open);
    client.expect(&format!("CACHE.BFREBUILD f ABORT {second}"), "OK");
    commit(&mut client, &second, not_open);
    assert_guards(&mut client, "f", 0..1000);

    let token = begin(&mut client, "f", "0.01 10");
    client.expect("DEL f", "1");
    commit(&mut client, &token, not_open);
    client.expect("CACHE.BFADD f 1", "1");
    commit(&mut client, &token, not_open);
}

#[test]
fn a_full_filter_guards_again_after_a_rebuild_that_is_large_enough() {
    let server = Server::start();
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE f 1e-9 1 NONSCALING", "OK");
    client.expect("CACHE.BFMADD f 0 1", "[1 -ERR non scaling filter is full]");
    let token = begin(&mut client, "f", "1e-9 2");
    client.expect("CACHE.BFMADD f 0 1 2", "[0 1 -ERR non scaling filter is full]");
    commit(&mut client, &token, "-ERR the replacement had to refuse an add*");
    let token = begin(&mut client, "f", "0.01 5000");
    add(&mut client, "f", 0..5000);
    assert_open(&mut client, "f", "refused-add");
    commit(&mut client, &token, "OK");
    assert_guards(&mut client, "f", 0..5000);
}

#[test]
fn no_row_is_reported_absent_while_rows_come_and_rebuilds_run() {
    let server = Server::start();
    // Rows below `rows` are in the database; those below `added` have also been added.
    let (rows, added, done) = (AtomicU32::new(0), AtomicU32::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut client = server.client();
            while !done.load(SeqCst) && rows.load(SeqCst) < 100_000 {
                let row = rows.fetch_add(1, SeqCst);
                add(&mut client, "f", row..row + 1);
                added.store(row + 1, SeqCst);
            }
        });
        let loader = scope.spawn(|| {
            let mut client = server.client();
            for _ in 0..10 {
                let token = begin(&mut client, "f", "0.01 200");
                let scanned = rows.load(SeqCst);
                add(&mut client, "f", 0..scanned);
                wait_until("more rows", || {
                    added.load(SeqCst) > scanned + 50 || writer.is_finished()
                });
                commit(&mut client, &token, "OK");
            }
            drop(writer);
        });
        let mut client = server.client();
        while !loader.is_finished() {
            let known = 0..added.load(SeqCst);
            assert_eq!(count(&mut client, "CACHE.BFCHECK f", known.clone()), known.len());
        }
        done.store(true, SeqCst);
    });
    assert_guards(&mut server.client(), "f", 0..added.load(SeqCst));
}

#[test]
fn a_rebuild_that_lost_adds_in_a_crash_cannot_be_committed() {
    let mut server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 1000");
    add(&mut client, "f", 0..1000);
    let token = begin(&mut client, "f", "0.01 1000");
    client.expect("SAVE", "OK");
    add(&mut client, "f", 0..1000);
    server.kill();
    server.launch();
    let mut client = server.client();
    commit(&mut client, &token, "-ERR a restart, failover or move*");
    client.expect("CACHE.INSPECT f", "* rebuild interrupted *");
    client.expect(&format!("CACHE.BFREBUILD f ABORT {token}"), "OK");
    assert_open(&mut client, "f", "failover-or-crash");
    assert_holds(&mut client, "f", 0..1000);
}

#[test]
fn a_rebuild_that_outlived_a_failover_cannot_be_committed() {
    let server = Server::start();
    let replica = server.replica();
    let (mut client, mut heir) = (server.client(), replica.client());
    reserve(&mut client, "f", "0.01 1000");
    add(&mut client, "f", 0..1000);
    let token = begin(&mut client, "f", "0.01 1000");
    server.sync(&replica);
    heir.expect("REPLICAOF NO ONE", "OK");
    commit(&mut heir, &token, "-ERR a restart, failover or move*");
    assert_open(&mut heir, "f", "failover-or-crash");
    assert_holds(&mut heir, "f", 0..1000);

    client.expect(&format!("REPLICAOF 127.0.0.1 {}", replica.port), "OK");
    client.expect("REPLICAOF NO ONE", "OK");
    commit(&mut client, &token, "-ERR a restart, failover or move*");
}

#[test]
fn the_token_is_shown_to_nobody_else() {
    let server = Server::with("slowlog-log-slower-than 0");
    let mut client = server.client();
    let token = begin(&mut client, "f", "0.01 100");
    assert!(!client.call("CACHE.INSPECT f").to_string().contains(&token));
    commit(&mut client, &token, "OK");
    let log = client.call("SLOWLOG GET").to_string();
    assert!(log.contains("COMMIT (redacted)") && !log.contains(&token), "{log}");
}
