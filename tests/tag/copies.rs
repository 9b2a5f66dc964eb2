//! Tags in replicas, files and dumps, above all those made before the sweep.

use super::{hold_the_sweep, wait_for_the_sweep};
use crate::support::copies::{for_each_copy, restore};
use crate::support::scenes::{assert_in_step, let_pass};
use crate::support::sentinel::Sentinel;
use crate::support::{Client, Server};

const READ: &str = "CACHE.MGET gone null stale later untouched";
const INVALIDATED: &str = "[[miss nil nil] [miss nil nil] [stale v nil] [hit v nil] [hit v nil]]";

fn invalidate_and_hold_the_sweep(c: &mut Client) {
    hold_the_sweep(
        c,
        [
            "CONFIG SET cache.version-hold-ms 3600000",
            "CACHE.SETJITTER gone v 1h TAGS 2 live hard",
            "CACHE.SETJITTER versioned v 1h VERSION 5 TAGS 1 hard",
            "CACHE.SETNULL null 1h TAGS 1 soft",
            "CACHE.LOGICALSET stale v 1h TAGS 2 soft live",
            "CACHE.LOGICALSET untouched v 1h TAGS 1 live",
            "CACHE.INVALIDATETAG hard",
            "CACHE.INVALIDATETAG soft STALE 1h",
            "CACHE.SETJITTER later v 1h TAGS 2 hard soft",
        ],
    );
    c.expect("DBSIZE", "6");
}

fn check(c: &mut Client) {
    c.expect(READ, INVALIDATED);
    c.expect("CACHE.GET versioned WITHVERSION", "[miss nil nil 5]");
    c.all(["CACHE.INVALIDATETAG live", "CACHE.INVALIDATETAG soft"]);
    assert!(!c.call(READ).matches("* v *"));
    c.eventually("KEYS *", "[versioned]");
    c.wait_for_stat("cache_tags", 0);
}

#[test]
fn every_copy_made_before_the_sweep_is_invalidated_and_its_tags_go_on_working() {
    for_each_copy(invalidate_and_hold_the_sweep, |copy| check(&mut copy.client()));
}

#[test]
fn a_replica_reads_the_keys_as_invalid_before_the_sweep_and_leaves_that_to_its_primary() {
    let primary = Server::start();
    let replica = primary.replica();
    let chained = replica.replica();
    let mut c = primary.client();
    invalidate_and_hold_the_sweep(&mut c);
    let late = primary.replica();
    for follower in [&replica, &chained, &late] {
        assert_in_step(&primary, follower);
        let mut r = follower.client();
        let_pass(&mut r, 20);
        r.expect(READ, INVALIDATED);
    }
    replica.client().expect("DBSIZE", "6");

    c.call("CLIENT UNPAUSE");
    wait_for_the_sweep(&mut c);
    for follower in [&replica, &chained, &late] {
        assert_in_step(&primary, follower);
        follower.client().expect("DBSIZE", "4");
        follower.client().expect(READ, INVALIDATED);
    }
}

#[test]
fn a_reload_keeps_tags_and_invalidations() {
    let server = Server::with("appendonly yes");
    let mut c = server.client();
    for reload in ["DEBUG LOADAOF", "DEBUG RELOAD"] {
        invalidate_and_hold_the_sweep(&mut c);
        c.all([reload, "CLIENT UNPAUSE"]);
        check(&mut c);
        c.call("FLUSHALL");
    }
}

#[test]
fn a_sweep_that_a_failover_interrupts_is_finished_by_the_new_primary() {
    const KEYS: i64 = 20_000;
    let mut primary = Server::start();
    let replica = primary.replica();
    let sentinel = Sentinel::watch(&primary);
    let mut c = primary.client();
    c.pipeline((0..KEYS).map(|n| format!("CACHE.SETJITTER k{n} v 1h TAGS 1 t")));
    // The server reads 16 kB at a time, and sweeps a slice between two reads.
    let mut lines = vec!["CACHE.INVALIDATETAG t".to_owned()];
    lines.extend(std::iter::repeat_n(format!("ECHO {}", "x".repeat(1000)), 64));
    lines.push("CLIENT PAUSE 600000 WRITE".into());
    c.pipeline(lines);
    assert_in_step(&primary, &replica);
    let left = replica.client().call("DBSIZE").int();
    assert!((1..KEYS).contains(&left), "{left} keys are left");

    primary.kill();
    sentinel.hurry();
    let mut c = sentinel.follow_to(&replica);
    c.eventually("DBSIZE", "0");
    c.wait_for_stat("cache_tags", 0);
    assert_eq!(c.stat("cache_tag_swept"), left);
}

#[test]
fn a_primary_that_is_demoted_before_its_sweep_follows_the_new_ones() {
    let old = Server::start();
    let new = old.replica();
    let mut c = old.client();
    invalidate_and_hold_the_sweep(&mut c);
    old.sync(&new);
    new.client().call("REPLICAOF NO ONE");
    c.all([&format!("REPLICAOF 127.0.0.1 {}", new.port), "CLIENT UNPAUSE"]);
    check(&mut new.client());
    assert_in_step(&new, &old);
    c.wait_for_stat("cache_tags", 0);
    assert_eq!(c.stat("cache_tag_swept"), 0);
}

#[test]
fn a_dump_made_before_the_sweep_arrives_invalidated_on_any_server() {
    let (target, source) = (Server::start(), Server::start());
    let (mut from, mut to) = (source.client(), target.client());
    invalidate_and_hold_the_sweep(&mut from);
    for key in from.call("KEYS *").items() {
        restore(&mut to, &key.text(), &from.call(&format!("DUMP {key}")));
    }
    to.expect(READ, INVALIDATED);
    to.all(["CACHE.INVALIDATETAG live"]);
    to.expect("CACHE.MGET stale untouched", "[[miss nil nil] [miss nil nil]]");
    to.eventually("EXISTS stale untouched", "0");
}

#[test]
fn a_dump_that_missed_an_invalidation_arrives_invalidated_and_replicas_agree() {
    let primary = Server::with("appendonly yes");
    let replica = primary.replica();
    let mut c = primary.client();
    c.call("CACHE.INVALIDATETAG earlier");
    let_pass(&mut c, 2);
    let dumps = ["earlier", "later"].map(|tag| {
        c.call(&format!("CACHE.SETJITTER k v 1h TAGS 1 {tag}"));
        (tag, c.call("DUMP k"))
    });
    c.all(["DEL k", "CACHE.INVALIDATETAG later"]);
    dumps.iter().for_each(|(key, dump)| restore(&mut c, key, dump));
    wait_for_the_sweep(&mut c);
    assert_in_step(&primary, &replica);
    for server in [&primary, &replica, &crate::support::copies::from_aof(&primary)] {
        server.client().expect("CACHE.MGET earlier later", "[[hit v nil] [miss nil nil]]");
    }
}

#[test]
fn a_dump_older_than_the_history_arrives_invalidated_unless_it_has_no_tags() {
    let primary = Server::with("cache.tag-history-ms 1");
    let replica = primary.replica();
    let mut c = primary.client();
    c.all(["CACHE.SETJITTER tagged v 1h TAGS 1 t", "CACHE.LOGICALSET plain v 1h"]);
    let dumps = ["tagged", "plain"].map(|key| (key, c.call(&format!("DUMP {key}"))));
    // Only the primary forgets this, so its replica has to be told what it decides.
    c.call("CACHE.INVALIDATETAG other");
    c.wait_for_stat("cache_tag_history", 0);
    dumps.iter().for_each(|(key, dump)| restore(&mut c, key, dump));
    wait_for_the_sweep(&mut c);
    assert_in_step(&primary, &replica);
    for server in [&primary, &replica] {
        server.client().expect("CACHE.MGET tagged plain", "[[miss nil nil] [hit v nil]]");
    }
}

#[test]
fn a_replica_takes_its_primarys_verdict_on_a_dump_that_its_own_history_would_refuse() {
    let primary = Server::with("appendonly yes");
    let replica = primary.replica();
    let (mut c, mut r) = (primary.client(), replica.client());
    r.configure("cache.tag-history-ms", "1");
    r.configure("cache.version-hold-ms", "3600000");
    let dumps = [
        ("fresh", "CACHE.SETJITTER k v 1h TAGS 1 t"),
        ("versioned", "CACHE.LOGICALSET k v 1h STALE 1h VERSION 5 TAGS 1 t"),
        ("null", "CACHE.SETNULL k 1h TAGS 1 t"),
        ("stale", "CACHE.SETJITTER k v 1h VERSION 5 TAGS 1 soft"),
    ]
    .map(|(key, write)| (key, c.all([write, "DUMP k", "DEL k"]).remove(1)));
    let_pass(&mut c, 2);
    // Only the replica forgets this, and so cannot vouch for anything older.
    c.call("CACHE.INVALIDATETAG soft STALE 1h");
    primary.sync(&replica);
    r.wait_for_stat("cache_tag_history", 0);

    dumps.iter().for_each(|(key, dump)| restore(&mut c, key, dump));
    wait_for_the_sweep(&mut c);
    assert_in_step(&primary, &replica);
    for server in [&primary, &replica, &crate::support::copies::from_aof(&primary)] {
        server.client().expect(
            "CACHE.MGET fresh versioned null stale",
            "[[hit v nil] [hit v nil] [absent nil nil] [stale v nil]]",
        );
    }
    c.call("CACHE.INVALIDATETAG t");
    primary.sync(&replica);
    r.expect("CACHE.MFRESH fresh versioned", "[nil nil]");
    wait_for_the_sweep(&mut c);
    assert_in_step(&primary, &replica);
}
