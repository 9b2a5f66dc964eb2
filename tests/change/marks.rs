//! `WITHMARK` and `CACHE.CONFIRM`.

use super::fill;
use crate::support::cluster::Cluster;
use crate::support::scenes::{assert_mistakes, cut_off, let_pass};
use crate::support::sentinel::Sentinel;
use crate::support::{Client, Reply, Server};

/// Runs a write, and returns the command that confirms it.
fn marked(c: &mut Client, command: &str, key: &str) -> String {
    format!("CACHE.CONFIRM {key} {}", c.expect(&format!("{command} {key} WITHMARK"), "[* *:*]")[1])
}

#[test]
fn there_is_no_mark_where_nothing_can_be_lost() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.INVALIDATE k WITHMARK", "[0 nil]");
    c.expect("CACHE.INVALIDATETAG t WITHMARK", "[OK nil]");
    c.expect("CACHE.SETJITTER k v 1h 0 WITHMARK", "[3600000 nil]");
    c.expect("CACHE.SETNULL k NX WITHMARK", "[nil nil]");
    assert_mistakes(&mut c, "CACHE.CONFIRM k", &[("soon", "soon"), ("1:", "mark")]);
}

#[test]
fn a_cut_off_primary_never_says_safe_and_its_heir_says_lost() {
    let primary = Server::start();
    let replica = primary.replica();
    let (mut c, mut heir) = (primary.client(), replica.client());
    c.call("SET k old");
    let kept = marked(&mut c, "CACHE.INVALIDATE", "other");
    c.eventually(&kept, "safe");
    cut_off(&primary, &replica);
    let lost = marked(&mut c, "CACHE.INVALIDATE", "k");
    let_pass(&mut c, 1500);
    c.expect(&lost, "pending");
    heir.expect("REPLICAOF NO ONE", "OK");
    heir.expect("CACHE.FRESH k", "old");
    heir.expect(&lost, "lost");
    heir.expect(&kept, "pending");
    c.expect(&format!("REPLICAOF 127.0.0.1 {}", replica.port), "OK");
    heir.eventually(&kept, "safe");
    c.eventually(&lost, "lost");
}

#[test]
fn every_connected_replica_must_hold_the_write() {
    let primary = Server::start();
    let [_quick, slow] = [(); 2].map(|()| primary.replica());
    let mut c = primary.client();
    slow.signal("STOP");
    let confirm = marked(&mut c, "CACHE.SETNULL", "k");
    c.expect("WAIT 1 0", "1");
    let_pass(&mut c, 300);
    c.expect(&confirm, "pending");
    slow.signal("CONT");
    c.eventually(&confirm, "safe");
}

#[test]
fn with_an_aof_a_mark_is_safe_later_and_lost_with_the_files_end() {
    let mut server = Server::with("appendonly yes");
    let mut c = server.client();
    let kept = marked(&mut c, "CACHE.INVALIDATE", "k");
    c.eventually(&kept, "safe");
    let file = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let synced = std::fs::read(&file).unwrap();
    let lost = marked(&mut c, "CACHE.INVALIDATE", "k");
    server.kill();
    std::fs::write(file, synced).unwrap();
    server.launch();
    server.client().expect(&lost, "lost");
    server.client().eventually(&kept, "safe");
}

#[test]
fn a_primary_that_had_a_replica_does_not_say_safe_after_a_restart() {
    for config in ["", "appendonly yes"] {
        let mut primary = Server::with(config);
        let replica = primary.replica();
        marked(&mut primary.client(), "CACHE.INVALIDATE", "k");
        replica.client().expect("REPLICAOF NO ONE", "OK");
        primary.restart();
        let mut c = primary.client();
        let confirm = marked(&mut c, "CACHE.INVALIDATE", "k");
        let_pass(&mut c, 2500);
        c.expect(&confirm, "pending");
    }
}

#[test]
fn under_sentinel_a_client_learns_what_the_failover_lost() {
    let mut primary = Server::start();
    let replica = primary.replica();
    let (sentinel, mut c) = (Sentinel::watch(&primary), primary.client());
    c.all(["SET k old", "CACHE.INVALIDATE changing OPEN a 1h", "WAIT 1 0"]);
    cut_off(&primary, &replica);
    let confirm = marked(&mut c, "CACHE.INVALIDATE", "k");
    primary.kill();
    sentinel.hurry();
    let mut c = sentinel.follow_to(&replica);
    c.expect(&confirm, "lost");
    assert_eq!(fill(&mut c, "changing", ""), Reply::Nil);
}

#[test]
fn in_a_cluster_a_tags_change_and_mark_cover_every_primary() {
    let mut cluster = Cluster::start(3, "");
    let ([here], [there]) = (cluster.tags(0), cluster.tags(1));
    let (mut c, mut other) = (cluster.primary(0).client(), cluster.primary(1).client());
    let invalidate = |c: &mut Client, step: &str| {
        let reply = c.expect(&format!("CACHE.INVALIDATETAG {here} {step} WITHMARK"), "[OK *:*]");
        format!("CACHE.CONFIRM {here} {}", reply[1])
    };
    let confirm = invalidate(&mut c, "OPEN a 1h");
    assert_eq!(fill(&mut other, &there, &format!("TAGS 1 {here}")), Reply::Nil);
    c.eventually(&confirm, "safe");
    cut_off(cluster.primary(1), cluster.replica(1));
    let confirm = invalidate(&mut c, "CLOSE a");
    let_pass(&mut c, 1500);
    c.expect(&confirm, "pending");
    cluster.kill_primary(1);
    c.eventually(&confirm, "lost");
}
