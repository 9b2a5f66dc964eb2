//! Replicas, RDB files and the AOF all end with the primary's very filters.

use std::fs;

use super::rows::{add, assert_guards, begin, digest, dump, for_rows, load};
use crate::support::{Client, Server};

/// Leaves a filter in every state, through the commands that start with `prefix`.
fn workload(client: &mut Client, prefix: &str) {
    let mut call = |command: &str| client.call(&format!("{prefix}{command}"));
    call("RESERVE grown 0.001 10 EXPANSION 3");
    call("RESERVE full 0.001 3 NONSCALING");
    call("MADD full a b c d e");
    call("ADD implicit a");
    call("ADD implicit b");
    call("INSERT inserted CAPACITY 2 ERROR 0.0001 ITEMS a b c d e");
    for key in ["rebuilt", "overfilled", "failed", "aborted"] {
        call(&format!("RESERVE {key} 0.01 50 NONSCALING"));
    }
    call("RESERVE large 0.01 1000000");
    call("RESERVE reserved 0.01 10");
    for key in ["grown", "large", "rebuilt", "overfilled", "failed", "aborted"] {
        client.expect(&format!("CACHE.BFGUARD {key}"), "OK");
    }
    for_rows(client, &format!("{prefix}MADD grown"), 0..3000);
    client.expect("EXPIRE grown 100000", "1");
    add(client, "large", 0..1000);

    for (key, capacity, end) in [
        ("rebuilt", 500, Some("COMMIT")),
        ("overfilled", 500, None),
        ("failed", 100, None),
        ("aborted", 500, Some("ABORT")),
        ("loaded", 10, Some("COMMIT")),
        ("loading", 10, None),
        ("never-loaded", 10, Some("ABORT")),
    ] {
        let token = begin(client, key, &format!("0.01 {capacity}"));
        for_rows(client, &format!("{prefix}MADD {key}"), 0..300);
        if let Some(end) = end {
            client.expect(&format!("CACHE.BFREBUILD {key} {end} {token}"), "OK");
        }
    }
    let chunks = dump(client, "large");
    chunks.iter().for_each(|chunk| load(client, "restored", chunk, "OK"));
    chunks[..2].iter().for_each(|chunk| load(client, "half-restored", chunk, "OK"));
    client.expect("COPY grown copied", "1");
    client.expect("EVAL return(redis.call('CACHE.BFADD',KEYS[1],'lua')) 1 scripted", "1");
}

#[test]
fn a_replica_follows_whatever_its_own_settings_and_keeps_its_own_aof() {
    let server = Server::with("cache.bf-aliases yes");
    let mut replica = Server::with(&format!(
        "replicaof 127.0.0.1 {}\ncache.bloom-max-bytes 1\nmaxmemory 1\nappendonly yes\nappendfsync always",
        server.port
    ));
    server.sync(&replica);
    replica.client().wait_for_stat("aof_rewrite_in_progress", 0);
    workload(&mut server.client(), "BF.");
    server.sync(&replica);
    let expected = digest(&server);
    assert_eq!(digest(&replica), expected);
    assert_eq!(digest(&server.replica()), expected);

    drop(server);
    replica.restart();
    assert_eq!(digest(&replica), expected);
    replica.client().expect("REPLICAOF NO ONE", "OK");
    replica.client().expect("CACHE.BFGUARD grown", "OK");
    assert_guards(&mut replica.client(), "grown", 0..3000);
}

#[test]
fn a_replica_that_joins_during_a_rebuild_gets_the_replacement() {
    let server = Server::start();
    let mut client = server.client();
    add(&mut client, "f", 0..1000);
    let token = begin(&mut client, "f", "0.01 100");
    add(&mut client, "f", 0..500);
    let replica = server.replica();
    add(&mut client, "f", 500..1000);
    client.expect(&format!("CACHE.BFREBUILD f COMMIT {token}"), "OK");
    server.sync(&replica);
    assert_guards(&mut replica.client(), "f", 0..1000);
    assert_eq!(digest(&replica), digest(&server));
}

#[test]
fn an_rdb_keeps_every_state() {
    let mut server = Server::start();
    workload(&mut server.client(), "CACHE.BF");
    let expected = digest(&server);
    server.restart();
    assert_eq!(digest(&server), expected);
    assert_guards(&mut server.client(), "restored", 0..1000);
}

#[test]
fn an_aof_keeps_every_state_as_written_and_as_rewritten() {
    let mut server = Server::with("appendonly yes\naof-use-rdb-preamble no");
    workload(&mut server.client(), "CACHE.BF");
    let expected = digest(&server);
    server.restart();
    assert_eq!(digest(&server), expected);
    server.rewrite_aof();
    server.restart();
    assert_eq!(digest(&server), expected);
    assert_guards(&mut server.client(), "grown", 0..3000);
}

#[test]
fn only_changes_are_written_and_never_under_an_alias() {
    let server = Server::with("appendonly yes\nappendfsync always\ncache.bf-aliases yes");
    let mut client = server.client();
    client.expect("BF.RESERVE f 1e-9 100", "OK");
    client.expect("BF.ADD f a", "1");
    client.expect("BF.ADD f a", "0");
    client.expect("CACHE.BFMADD f a b", "[0 1]");
    client.expect("CACHE.BFMADD f a b", "[0 0]");
    client.expect("BF.INSERT f ITEMS c", "[1]");
    let aof = fs::read(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    let aof = String::from_utf8_lossy(&aof).to_lowercase();
    let commands: Vec<_> =
        aof.lines().filter(|line| line.starts_with("cache.") || line.starts_with("bf.")).collect();
    assert_eq!(commands, ["cache.apply", "cache.bfadd", "cache.bfmadd", "cache.bfmadd"]);
}
