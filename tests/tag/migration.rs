//! Tagged keys in slots that move, key by key and atomically.

use std::thread;

use super::wait_for_the_sweep;
use crate::support::cluster::{Cluster, routed};
use crate::support::scenes::{assert_in_step, let_pass};
use crate::support::wait_until;

/// How far the clocks of two nodes may differ. Until a node is that old, it distrusts every copy.
const CLOCK_MARGIN_MS: i64 = 5000;

fn move_key_by_key(cluster: &Cluster, slot: i64, from: usize, to: usize) {
    cluster.begin_migration(slot, from, to);
    let mut source = cluster.primary(from).client();
    let port = cluster.primary(to).port;
    // The sweep may remove a key before its turn comes.
    while let [key] = source.call(&format!("CLUSTER GETKEYSINSLOT {slot} 1")).items() {
        source.all([&format!("MIGRATE 127.0.0.1 {port} {key} 0 60000")]);
    }
    cluster.finish_migration(slot, from, to);
    wait_for_owner(cluster, slot, to);
}

fn move_atomically(cluster: &Cluster, slot: i64, from: usize, to: usize) {
    wait_until("the migration starts", || {
        !cluster.begin_atomic_migration(slot, from, to).matches("-*")
    });
    wait_for_owner(cluster, slot, to);
}

fn wait_for_owner(cluster: &Cluster, slot: i64, owner: usize) {
    let port = i64::from(cluster.primary(owner).port);
    for shard in 0..3 {
        let mut c = cluster.primary(shard).client();
        wait_until("the slot has its new owner", || {
            c.call("CLUSTER SLOTS").items().iter().any(|range| {
                (range[0].int()..=range[1].int()).contains(&slot) && range[2][1].int() == port
            })
        });
    }
}

fn assert_replicas_agree(cluster: &Cluster) {
    for shard in 0..3 {
        wait_for_the_sweep(&mut cluster.primary(shard).client());
        assert_in_step(cluster.primary(shard), cluster.replica(shard));
    }
}

#[test]
fn no_key_is_fresh_after_ok_while_its_slot_moves_to_and_fro() {
    let cluster = Cluster::start(3, "");
    let ([prefix], [tag]) = (cluster.tags(0), cluster.tags(2));
    let slot = cluster.slot(&prefix);
    let keys: Vec<_> = (0..20).map(|n| format!("{prefix}{n}")).collect();
    let (mut client, mut writer) = (cluster.client(), cluster.primary(2).client());
    let mut hits = 0;
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for _ in 0..3 {
                move_key_by_key(&cluster, slot, 0, 1);
                move_key_by_key(&cluster, slot, 1, 0);
            }
            if cluster.migrates_atomically() {
                move_atomically(&cluster, slot, 0, 1);
                move_atomically(&cluster, slot, 1, 0);
            }
        });
        while !mover.is_finished() || hits == 0 {
            for key in &keys {
                routed(&mut client, &format!("CACHE.SETJITTER {key} v 1h TAGS 1 {tag}"));
            }
            hits += i32::from(routed(&mut client, &format!("CACHE.FRESH {prefix}0")).matches("v"));
            writer.eventually(&format!("CACHE.INVALIDATETAG {tag}"), "OK");
            for key in &keys {
                let read = routed(&mut client, &format!("CACHE.GET {key}"));
                assert!(read.matches("[miss nil nil]"), "{key}: {read}");
            }
        }
    });
    assert_replicas_agree(&cluster);
}

#[test]
fn a_key_takes_its_tags_and_floor_along_and_arrives_invalidated_if_it_may_have_missed_one() {
    let cluster = Cluster::start(3, "");
    let ([prefix], [quiet, recent]) = (cluster.tags(0), cluster.tags(2));
    let [mut source, mut target, mut writer] = [0, 1, 2].map(|s| cluster.primary(s).client());
    let_pass(&mut target, CLOCK_MARGIN_MS);
    source.all([
        &format!("CACHE.SETJITTER {prefix}quiet v 1h VERSION 5 TAGS 1 {quiet}"),
        &format!("CACHE.SETJITTER {prefix}late v 1h TAGS 1 {recent}"),
    ]);
    let token = source.lock(&format!("CACHE.GETLOCK {prefix}loading 1h"));
    // A payload on its way while the invalidation overtakes it.
    let dump = source.call(&format!("DUMP {prefix}late"));
    writer.eventually(&format!("CACHE.INVALIDATETAG {recent}"), "OK");
    let slot = cluster.slot(&prefix);
    cluster.begin_migration(slot, 0, 1);
    // A tag is never a key of the slot, so the source sends it on like any missing key.
    assert!(routed(&mut cluster.client(), &format!("CACHE.INVALIDATETAG {prefix}")).matches("OK"));
    move_key_by_key(&cluster, slot, 0, 1);
    crate::support::copies::restore(&mut target, &format!("{prefix}late"), &dump);

    target.expect(&format!("CACHE.GET {prefix}late"), "[miss nil nil]");
    target.expect(&format!("CACHE.GET {prefix}quiet WITHVERSION"), "[hit v nil 5]");
    let fill = format!("CACHE.SETJITTER {prefix}loading v 1h TOKEN {token} TAGS 1 {recent}");
    target.expect(&fill, "nil");
    writer.eventually(&format!("CACHE.INVALIDATETAG {quiet}"), "OK");
    target.expect(&format!("CACHE.FRESH {prefix}quiet"), "nil");
    assert_replicas_agree(&cluster);
}

#[test]
fn an_invalidation_during_an_atomic_migrations_snapshot_reaches_the_keys_in_it() {
    let cluster = Cluster::start(3, "");
    let ([prefix], [quiet, tag]) = (cluster.tags(0), cluster.tags(2));
    let slot = cluster.slot(&prefix);
    if !cluster.migrates_atomically() {
        let refusal = cluster.begin_atomic_migration(slot, 0, 1);
        return assert!(refusal.matches("-ERR unknown subcommand *"), "{refusal}");
    }
    let [mut source, mut target, mut writer] = [0, 1, 2].map(|s| cluster.primary(s).client());
    let_pass(&mut target, CLOCK_MARGIN_MS);
    let write = |key: &str, tag: &str| format!("CACHE.SETJITTER {prefix}{key} v 1h TAGS 1 {tag}");
    source.pipeline((0..5).map(|n| write(&n.to_string(), &tag)));
    // The source cannot sweep a renamed key, so no deletion follows this one to the target.
    source.all([&write("quiet", &quiet), &format!("RENAME {prefix}0 {prefix}renamed")]);
    source.configure("rdb-key-save-delay", "300000");
    let forks = source.stat("total_forks");
    assert!(!cluster.begin_atomic_migration(slot, 0, 1).matches("-*"));
    source.wait_for_stat("total_forks", forks + 1);
    // This one travels as an effect, and reaches the target after the invalidation has.
    source.pipeline([write("x", &tag), format!("RENAME {prefix}x {prefix}streamed")]);
    writer.eventually(&format!("CACHE.INVALIDATETAG {tag}"), "OK");

    wait_for_owner(&cluster, slot, 1);
    // A renamed key is not swept, and may be stored in another form on the replica.
    wait_for_the_sweep(&mut target);
    cluster.primary(1).sync(cluster.replica(1));
    let mut replica = cluster.replica(1).client();
    replica.expect("READONLY", "OK");
    for c in [&mut target, &mut replica] {
        for key in ["renamed", "streamed", "1", "2", "3", "4"] {
            let read = c.eventually(&format!("CACHE.GET {prefix}{key}"), "[*]");
            assert!(read.matches("[miss nil nil]"), "{key}: {read}");
        }
        c.expect(&format!("CACHE.GET {prefix}quiet"), "[hit v nil]");
    }
}
