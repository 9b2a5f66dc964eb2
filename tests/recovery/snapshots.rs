//! A snapshot is older than the crash.

use crate::support::{Reply, Server};

/// A server that has come back from a snapshot of these writes.
fn crashed(config: &str, writes: &[&str]) -> Server {
    let mut server = Server::with(config);
    server.client().pipeline(writes.iter().chain(&["SAVE"]).map(|line| line.to_string()));
    server.kill();
    server.launch();
    server
}

#[test]
fn with_stock_settings_a_crash_brings_back_no_old_row_no_absent_row_and_no_token() {
    const ROWS: usize = 2000;
    let mut server = Server::with("save 3600 1 300 100 60 10000");
    let mut c = server.client();
    let each = |line: &'static str| (0..ROWS).map(move |n| line.replace('#', &n.to_string()));
    c.pipeline(each("CACHE.SETJITTER row:# old 1h"));
    c.all(["CACHE.BFRESERVE f 0.001 10000", "CACHE.BFGUARD f"]);
    let token = c.lock("CACHE.GETLOCK loading 1h");
    c.expect("SAVE", "OK");
    c.pipeline(each("CACHE.INVALIDATE row:#").chain(each("CACHE.BFADD f #")));
    c.call("CACHE.INVALIDATE loading");
    server.kill();
    server.launch();
    let mut c = server.client();
    assert_eq!(c.pipeline(each("CACHE.FRESH row:#")), vec![Reply::Nil; ROWS]);
    assert!(c.pipeline(each("CACHE.BLOOMGET new:# f #")).iter().all(|it| it.matches("[miss *")));
    c.expect(&format!("CACHE.SETJITTER loading old 1h TOKEN {token}"), "nil");
}

#[test]
fn nothing_is_deleted_and_each_value_is_trusted_once_it_is_written_again() {
    let writes = ["SET a old", "CACHE.LOGICALSET b old 1h", "CACHE.SETNULL c 1h", "SET d old"];
    let server = crashed("", &writes);
    let mut c = server.client();
    c.expect("CACHE.DOCTOR", "*snapshot*");
    c.expect("CACHE.MFRESH a b", "[nil nil]");
    for (read, reply) in [("GET", "old"), ("CACHE.VALUE", "old"), ("CACHE.GET", "[hit old nil]")] {
        c.expect(&format!("{read} a"), reply);
        c.expect(&format!("{read} b"), reply);
    }
    c.all(["RENAME d moved", "EXPIRE moved 100", "COPY moved copy", "COPY moved far DB 1"]);
    c.expect("CLIENT INFO", "* db=0 *");
    assert_eq!(c.all(["SELECT 1", "CACHE.FRESH far", "FLUSHDB", "SELECT 0"])[1], Reply::Nil);
    c.expect("CACHE.MFRESH moved copy", "[nil nil]");
    for key in ["a", "b", "c"] {
        let token = c.expect(&format!("CACHE.LOGICALGET {key}"), "[miss nil <token>]")[2].text();
        c.call(&format!("CACHE.SETJITTER {key} new 1h TOKEN {token}"));
    }
    c.all(["SET moved new", "DEL copy"]);
    c.expect("CACHE.MFRESH a b c moved", "[new new new new]");
    // Valkey does not say that `d` and `copy` have gone.
    assert_eq!(c.stat("cache_distrusted"), if server.is_valkey() { 2 } else { 0 });
}

#[test]
fn distrust_reaches_a_replica_and_outlives_a_further_restart() {
    let mut server = crashed("", &["MSET a old b old"]);
    server.client().call("SET b new");
    let replica = server.replica();
    replica.client().wait_for_stat("cache_distrusted", 1);
    replica.client().expect("CACHE.MFRESH a b", "[nil new]");
    // An RDB of Redis 7.0 cannot say so, and a replica has no way to tell its own replicas.
    if server.version() > (7, 0) {
        replica.replica().client().expect("CACHE.MFRESH a b", "[nil new]");
    }
    drop(replica);
    server.restart();
    server.client().expect("CACHE.MFRESH a b", "[nil new]");
}

#[test]
fn a_clean_shutdown_is_trusted_once() {
    let mut server = Server::start();
    server.client().call("SET k old");
    server.restart();
    server.client().expect("CACHE.FRESH k", "old");
    server.client().call("CACHE.INVALIDATE k");
    server.kill();
    server.launch();
    server.client().expect("CACHE.FRESH k", "nil");
}

#[test]
fn a_replica_that_starts_again_as_a_primary_does_not_trust_its_snapshot() {
    let (primary, mut replica) = (Server::start(), Server::start());
    primary.client().call("SET k old");
    replica.client().expect(&format!("REPLICAOF 127.0.0.1 {}", primary.port), "OK");
    primary.sync(&replica);
    replica.restart();
    replica.client().expect("GET k", "old");
    replica.client().expect("CACHE.FRESH k", "nil");
}

#[test]
fn an_aof_is_trusted_and_so_is_a_snapshot_on_request() {
    for config in ["appendonly yes", "cache.trust-snapshots yes"] {
        crashed(config, &["SET k v"]).client().expect("CACHE.FRESH k", "v");
    }
}
