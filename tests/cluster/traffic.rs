//! Batches, a gate's queue, a pass and `CACHE.FRESH`, across slots and while a slot moves.

use crate::support::cluster::{Cluster, routed};
use crate::support::gates::assert_gate;
use crate::support::wait_until;

const GATE: &str = "cache.gates \"{*}user:* concurrency=1 queue=10 trip=50% min-loads=2\"";

#[test]
fn a_batch_across_slots_is_one_load_on_each_node() {
    let cluster = Cluster::start(2, GATE);
    let mut client = cluster.client();
    let locks: Vec<_> = (0..50)
        .map(|n| {
            let key = format!("{{u{n}}}user:{n}");
            let answer = routed(&mut client, &format!("CACHE.GETLOCK {key} 1h BATCH page"));
            assert!(answer.matches("[miss nil <token>]"), "{key}: {answer}");
            format!("{key} {}", answer[2])
        })
        .collect();
    (0..2).for_each(|shard| assert_gate(&mut cluster.primary(shard).client(), "in-flight 1"));
    for lock in locks {
        routed(&mut client, &format!("CACHE.UNLOCK {lock} FAILED"));
    }
    for shard in 0..2 {
        assert_gate(&mut cluster.primary(shard).client(), "in-flight 0, failed 1, breaker closed");
    }
}

#[test]
fn a_caller_queued_for_a_slot_that_moves_is_sent_on_and_the_next_is_admitted() {
    let cluster = Cluster::start(2, GATE);
    let ([moving, staying], source) = (cluster.tags(0), cluster.primary(0));
    let (slot, mut c) = (cluster.slot(&moving), source.client());
    let token = c.lock(&format!("CACHE.GETLOCK {staying}user:0 1h"));
    let [mut at_the_head, mut next, mut at_the_tail] = [(&moving, 1), (&staying, 2), (&moving, 3)]
        .map(|(tag, n)| source.park(&format!("CACHE.GETLOCK {tag}user:{n} 1h WAIT 1h")));

    // A key that does not exist yet belongs to the target from the start of the move.
    cluster.begin_migration(slot, 0, 1);
    c.expect(&format!("CACHE.UNLOCK {staying}user:0 {token}"), "1");
    at_the_head.expect_reply("-TRYAGAIN *");
    next.receive_lock();
    // This one's turn never comes, and it is told all the same.
    cluster.finish_migration(slot, 0, 1);
    at_the_tail.expect_reply("-TRYAGAIN *");
    c.expect(&format!("CLUSTER COUNTKEYSINSLOT {slot}"), "0");
    assert_gate(&mut c, "in-flight 1, granted 2, queued 0");
}

#[test]
fn hits_are_served_and_a_pass_goes_on_while_their_slot_moves_there_and_back() {
    let cluster = Cluster::start(2, "");
    let (mut client, [tag]) = (cluster.client(), cluster.tags(0));
    let (slot, mut home) = (cluster.slot(&tag), cluster.primary(0).client());
    home.all([&format!("SET {tag}plain v"), &format!("CACHE.LOGICALSET {tag}logical v 1h")]);
    let lock = format!("CACHE.GETLOCK {tag}passed 1h");
    let token = home.lock(&lock);
    home.expect(&format!("CACHE.UNLOCK {tag}passed {token} PASS 1h"), "1");
    let token = home.lock(&lock);
    let mut assert_served = || {
        for key in ["plain", "logical"] {
            assert_eq!(routed(&mut client, &format!("CACHE.FRESH {tag}{key}")).text(), "v");
        }
    };

    cluster.begin_migration(slot, 0, 1);
    assert_served();
    cluster.migrate_keys(slot, 0, 1);
    assert_served();
    cluster.finish_migration(slot, 0, 1);
    assert_served();

    // Servers that can move a slot atomically pause writes at the end of the move.
    if cluster.begin_atomic_migration(slot, 1, 0).matches("-ERR unknown subcommand *") {
        cluster.begin_migration(slot, 1, 0);
        cluster.migrate_keys(slot, 1, 0);
        cluster.finish_migration(slot, 1, 0);
    }
    wait_until("the slot is back", || {
        assert_served();
        home.call(&format!("CACHE.FRESH {tag}plain")).matches("v")
    });
    (0..2).for_each(|_| _ = home.lock(&lock));
    home.expect(&format!("CACHE.SETJITTER {tag}passed row 1h 0 TOKEN {token}"), "3600000");
}
