//! `CACHE.WBDEL`.

use crate::support::scenes::assert_in_step;
use crate::support::{Client, Server};

#[test]
fn a_deleted_row_reads_as_absent_until_the_flush_and_is_then_loaded_again() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut reader = server.park("CACHE.GETLOCK k WAIT 1h");
    let mut worker = server.park("CACHE.WBCLAIM q 9 1h WAIT 1h");
    c.expect("CACHE.WBDEL q k", "OK");
    reader.expect_reply("[absent nil nil]");
    c.expect(&format!("CACHE.SETJITTER k old-row 1h TOKEN {token}"), "nil");
    c.expect("CACHE.GETLOCK k EARLY 1h WITHTTL", "[absent nil nil -1]");
    c.expect("TTL k", "-1");

    let sequence = &worker.expect_reply("[[k nil *]]")[0][2];
    c.expect(&format!("CACHE.WBACK q 1h k {sequence}"), "1");
    c.expect("CACHE.GETLOCK k", "[miss nil <token>]");
    assert_eq!([c.stat("cache_wb_backlog"), c.stat("cache_wb_bytes")], [0, 0]);
}

#[test]
fn a_delete_is_in_order_with_the_other_writes_of_its_key() {
    let server = Server::start();
    let mut c = server.resp3_client();
    c.expect("CACHE.WBSET q k 41", "OK");
    let set = c.expect("CACHE.WBCLAIM q 9 1h", "[[k 41 *]]")[0][2].int();
    c.expect("CACHE.WBDEL q k", "OK");
    c.expect(&format!("CACHE.WBACK q 1h k {set}"), "0");
    c.expect("CACHE.GET k", "[absent nil nil]");
    let delete = c.expect("CACHE.WBCLAIM q 9 1h", "[[k nil *]]")[0][2].int();

    // The database still has the old row, and a reader may have cached it again.
    c.expect("SET k 41", "OK");
    c.expect("CACHE.WBINCRBY q k 2", "2");
    c.expect(&format!("CACHE.WBACK q 1h k {delete}"), "0");
    c.expect("GET k", "2");
    let increment = c.expect("CACHE.WBCLAIM q 9 1h", "[[k 2 *]]")[0][2].int();
    assert!(set < delete && delete < increment);
}

#[test]
fn a_refused_delete_changes_neither_key_nor_queue() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["RPUSH list a", "SET k v"]);
    let before = c.call("DEBUG DIGEST");
    c.expect("CACHE.WBDEL q list", "-WRONGTYPE *");
    c.expect("CACHE.WBDEL list k", "-WRONGTYPE *");
    c.expect("CACHE.WBDEL k k", "-ERR *different keys");
    c.expect("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru", "OK");
    c.expect("CACHE.WBDEL q k", "-ERR *allkeys*");
    assert_eq!(c.call("DEBUG DIGEST"), before);
}

/// Leaves a claimed delete, an unclaimed one and an empty value. Returns the claim's sequence.
fn populate(c: &mut Client) -> i64 {
    c.all(["CACHE.WBSET q claimed 1", "CACHE.WBDEL q claimed"]);
    let sequence = c.expect("CACHE.WBCLAIM q 1 1h", "[[claimed nil *]]")[0][2].int();
    c.expect("CACHE.WBDEL q ready", "OK");
    assert!(c.call_args(["CACHE.WBSET", "q", "empty", ""]).matches("OK"));
    sequence
}

#[track_caller]
fn finish(c: &mut Client, queue: &str, sequence: i64) {
    c.expect(&format!("CACHE.WBCLAIM {queue} 9 1h"), r#"[[ready nil *] [empty "" *]]"#);
    c.expect(&format!("CACHE.WBACK {queue} 1h claimed {sequence}"), "1");
    c.expect("CACHE.MGET claimed ready", "[[miss nil nil] [absent nil nil]]");
    c.expect("TTL ready", "-1");
}

#[test]
fn a_delete_reaches_a_replica_and_every_kind_of_file() {
    let aof = "appendonly yes\naof-use-rdb-preamble no";
    for (config, rewrite) in [("", false), (aof, false), (aof, true)] {
        let mut server = Server::with(config);
        let replica = server.replica();
        let sequence = populate(&mut server.client());
        assert_in_step(&server, &replica);
        if rewrite {
            server.rewrite_aof();
        }
        replica.client().expect("REPLICAOF NO ONE", "OK");
        server.restart();
        [server, replica].iter().for_each(|node| finish(&mut node.client(), "q", sequence));
    }
}

#[test]
fn a_copy_of_a_queue_has_its_deletes() {
    let server = Server::start();
    let mut c = server.client();
    let sequence = populate(&mut c);
    let payload = c.call("DUMP q");
    assert!(c.call_args([&b"RESTORE"[..], b"restored", b"0", payload.bytes()]).matches("OK"));
    c.expect("COPY q copied", "1");
    ["restored", "copied"].iter().for_each(|queue| finish(&mut c, queue, sequence));
}

#[test]
fn only_a_delete_needs_the_newer_effect() {
    let server = Server::start();
    let replica = server.replica();
    let (mut c, mut monitor) = (server.client(), replica.client());
    monitor.expect("MONITOR", "OK");
    c.all(["CACHE.WBSET q k 1", "CACHE.WBDEL q k", "CACHE.WBCLAIM q 1"]);
    let lines = std::iter::repeat_with(|| monitor.receive().text());
    let kind = |line: String| Some(line.split_once("\"queue.")?.1[..1].to_owned());
    assert_eq!(lines.filter_map(kind).take(3).collect::<Vec<_>>(), ["1", "2", "1"]);
}
