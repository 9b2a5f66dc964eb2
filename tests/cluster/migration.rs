//! Slots that move while work is in flight, key by key and atomically.

use crate::support::Client;
use crate::support::cluster::{Cluster, routed};
use crate::support::scenes::{InFlight, assert_in_step, atomically, race_a_repeat};

/// Checks that shard 0 has nothing left in `slot`, and that every replica agrees with its primary.
fn assert_given_away(cluster: &Cluster, slot: i64) {
    for node in [cluster.primary(0), cluster.replica(0)] {
        let mut c = node.client();
        c.eventually(&format!("CLUSTER COUNTKEYSINSLOT {slot}"), "0");
        c.eventually("DBSIZE", "0");
        assert_eq!(c.stat("cache_waiters"), 0);
    }
    (0..3).for_each(|shard| assert_in_step(cluster.primary(shard), cluster.replica(shard)));
}

/// Checks that a server from before atomic migration does refuse one.
fn has_atomic_migration(cluster: &Cluster, slot: i64) -> bool {
    let has = cluster.migrates_atomically();
    if !has {
        let refusal = cluster.begin_atomic_migration(slot, 0, 1);
        assert!(refusal.matches("-ERR unknown subcommand *"), "{refusal}");
    }
    has
}

fn expect_tryagain(waiters: impl IntoIterator<Item = Client>) {
    waiters.into_iter().for_each(|mut waiter| _ = waiter.expect_reply("-TRYAGAIN *"));
}

#[test]
fn work_follows_a_slot_that_moves_key_by_key() {
    let cluster = Cluster::start(3, "");
    let (mut client, [tag]) = (cluster.client(), cluster.tags(0));
    let (slot, mut source) = (cluster.slot(&tag), cluster.primary(0).client());
    let work = InFlight::begin(&mut source, &tag);
    let waiters = work.park(cluster.primary(0));
    let token = source.lock(&format!("CACHE.GETLOCK {tag}early 1h"));
    let [mut promoted, mut served] =
        [(); 2].map(|()| cluster.primary(0).park(&format!("CACHE.GETLOCK {tag}early 1h WAIT 1h")));

    // A key that has not left yet is still this node's to lock and fill.
    cluster.begin_migration(slot, 0, 1);
    source.expect(&format!("CACHE.RENEW {tag}early {token} 1ms"), "1");
    let token = &promoted.expect_reply("[miss nil <token>]")[2];
    source.expect(&format!("CACHE.SETJITTER {tag}early row 1h 0 TOKEN {token}"), "3600000");
    served.expect_reply("[hit row nil]");

    cluster.migrate_keys(slot, 0, 1);
    expect_tryagain(waiters);
    source.expect(&format!("CACHE.GETLOCK {tag}locked"), "-ASK *");
    assert!(routed(&mut client, &format!("CACHE.GETLOCK {tag}locked")).matches("[busy nil nil]"));
    assert!(
        routed(&mut client, &format!("CACHE.GETLOCK {tag}new 1h")).matches("[miss nil <token>]")
    );

    cluster.finish_migration(slot, 0, 1);
    let mut target = cluster.primary(1).client();
    work.finish(|line| {
        if line.contains("COMMIT") { target.call(line) } else { routed(&mut client, line) }
    });
    assert_given_away(&cluster, slot);
}

#[test]
fn a_repeat_stays_on_its_node_and_writes_nothing_to_a_slot_that_has_gone() {
    let cluster = Cluster::start(3, "");
    let [tag] = cluster.tags(0);
    let (slot, mut source) = (cluster.slot(&tag), cluster.primary(0).client());
    source.expect(&format!("SET {tag}moves old"), "OK");
    source.expect(&format!("SET {tag}stays old"), "OK");
    cluster.begin_migration(slot, 0, 1);
    let port = cluster.primary(1).port;
    atomically(
        &mut source,
        [
            format!("CACHE.INVALIDATE {tag}moves STALE 1h AGAIN 1ms"),
            // This one falls due after the slot has been handed over.
            format!("CACHE.INVALIDATE {tag}moves STALE 1h AGAIN 3s"),
            format!("SET {tag}moves old"),
            format!("MIGRATE 127.0.0.1 {port} {tag}moves 0 60000"),
        ],
    );
    race_a_repeat(&mut source, &format!("{tag}stays"), "1ms");
    source.eventually(&format!("EXISTS {tag}stays"), "-ASK *");
    cluster.finish_migration(slot, 0, 1);
    source.wait_for_stat("cache_repeats_fired", 3);
    let moved_and_deleted = "[[hit old nil] [miss nil nil]]";
    cluster
        .primary(1)
        .client()
        .expect(&format!("CACHE.MGET {tag}moves {tag}stays"), moved_and_deleted);
    assert_given_away(&cluster, slot);
}

#[test]
fn work_follows_a_slot_that_moves_atomically() {
    let cluster = Cluster::start(3, "");
    let [tag] = cluster.tags(0);
    let (slot, mut source) = (cluster.slot(&tag), cluster.primary(0).client());
    if !has_atomic_migration(&cluster, slot) {
        return;
    }
    let in_snapshot = InFlight::begin(&mut source, &format!("{tag}a"));
    let mut waiters = Vec::from(in_snapshot.park(cluster.primary(0)));

    // The target is frozen in mid-snapshot, so that what follows travels as effects.
    source.configure("rdb-key-save-delay", "300000");
    let forks = source.stat("total_forks");
    let started = cluster.begin_atomic_migration(slot, 0, 1);
    assert!(!started.matches("-*"), "{started}");
    source.wait_for_stat("total_forks", forks + 1);
    cluster.primary(1).signal("STOP");
    let in_stream = InFlight::begin(&mut source, &format!("{tag}b"));
    waiters.extend(in_stream.park(cluster.primary(0)));
    source.lock(&format!("CACHE.GETLOCK {tag}passed 1h"));
    let mut promoted = cluster.primary(0).park(&format!("CACHE.GETLOCK {tag}passed 1h WAIT 1h"));
    source.expect(&format!("DEL {tag}passed"), "1");
    let token = &promoted.expect_reply("[miss nil <token>]")[2];
    race_a_repeat(&mut source, &format!("{tag}raced"), "1ms");
    source.wait_for_stat("cache_repeats_fired", 1);
    // This one falls due after the slot has been handed over.
    race_a_repeat(&mut source, &format!("{tag}late"), "10s");
    cluster.primary(1).signal("CONT");

    expect_tryagain(waiters);
    let mut target = cluster.primary(1).client();
    target.eventually(&format!("EXISTS {tag}passed"), "1");
    target.expect(&format!("EXISTS {tag}raced"), "0");
    target.expect(&format!("CACHE.RENEW {tag}passed {token} 1h"), "1");
    in_snapshot.finish(|line| target.call(line));
    in_stream.finish(|line| target.call(line));
    source.wait_for_stat("cache_repeats_fired", 2);
    target.eventually(&format!("EXISTS {tag}late"), "0");
    assert_given_away(&cluster, slot);
}

#[test]
fn a_filter_above_the_targets_limit_arrives_atomically_or_stays_where_it_is() {
    let cluster = Cluster::start(2, "");
    let [tag] = cluster.tags(0);
    let (slot, mut source) = (cluster.slot(&tag), cluster.primary(0).client());
    let mut target = cluster.primary(1).client();
    target.configure("cache.bloom-max-bytes", "1mb");
    source.expect(&format!("CACHE.BFRESERVE {tag}f 0.01 1000000"), "OK");
    source.expect(&format!("CACHE.BFADD {tag}f row"), "1");
    source.expect(&format!("CACHE.BFGUARD {tag}f"), "OK");
    let check = format!("CACHE.BFCHECK {tag}f row stranger");

    cluster.begin_migration(slot, 0, 1);
    let migrate = format!("MIGRATE 127.0.0.1 {} {tag}f 0 60000", cluster.primary(1).port);
    source.expect(&migrate, "-ERR Target instance replied with error*");
    source.expect(&check, "[1 0]");
    for c in [&mut source, &mut target] {
        c.expect(&format!("CLUSTER SETSLOT {slot} STABLE"), "OK");
    }

    if has_atomic_migration(&cluster, slot) {
        let started = cluster.begin_atomic_migration(slot, 0, 1);
        assert!(!started.matches("-*"), "{started}");
        target.eventually(&check, "[*]");
        target.expect(&check, "[1 0]");
    }
}
