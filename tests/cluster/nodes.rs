//! Redis Cluster: routing, timers, failovers and restarts. Slots move in `migration`.

use crate::support::cluster::{Cluster, routed};
use crate::support::scenes::{
    InFlight, assert_in_step, atomically, every_command, let_pass, race_a_held_repeat,
};
use crate::support::{Server, wait_until};

#[test]
fn every_command_declares_its_keys_at_fixed_positions() {
    let server = Server::start();
    let mut c = server.client();
    for line in every_command(&mut c) {
        let words: Vec<_> = line.split(' ').collect();
        let info = &c.call(&format!("COMMAND INFO {}", words[0]))[0];
        assert!(!info[2].matches("*movablekeys*"), "{line}");
        // What a cluster client computes from the first key, the last key and the step.
        let (first, last, step) = (info[3].int(), info[4].int(), info[5].int());
        let last = if last < 0 { words.len() as i64 + last } else { last };
        let found = (first.max(1)..=last).step_by(step.max(1) as usize).map(|i| words[i as usize]);
        let keys: Vec<_> = words.iter().copied().filter(|word| word.starts_with('@')).collect();
        assert_eq!(found.collect::<Vec<_>>(), keys, "{line}");
        if !keys.is_empty() {
            assert_eq!(first, 1, "{line}");
            c.expect(&format!("COMMAND GETKEYS {line}"), &format!("[{}]", keys.join(" ")));
        }
    }
}

#[test]
fn a_cluster_client_routes_every_command_to_its_shard_at_the_first_try() {
    let cluster = Cluster::start(3, "");
    let mut client = cluster.client();
    let lines = every_command(&mut cluster.primary(0).client());
    for shard in 0..3 {
        let [tag] = cluster.tags(shard);
        for line in &lines[..lines.len() - 1] {
            routed(&mut client, &line.replace('@', &tag));
        }
        let header = routed(&mut client, &format!("CACHE.BFSCANDUMP {tag}filter 0"));
        let mut load = redis::cmd("CACHE.BFLOADCHUNK");
        load.arg(format!("{tag}copy")).arg(1).arg(header[1].bytes()).exec(&mut client).unwrap();
        assert_in_step(cluster.primary(shard), cluster.replica(shard));
    }
    for node in &cluster.nodes {
        assert_eq!(node.client().info("errorstat_MOVED"), None);
    }

    let ([here, next_door], [elsewhere]) = (cluster.tags(0), cluster.tags(1));
    let (mut primary, mut replica) = (cluster.primary(0).client(), cluster.replica(0).client());
    for line in lines.iter().filter(|line| line.contains('@')) {
        primary.expect(&line.replace('@', &elsewhere), "-MOVED *");
        if line.matches('@').count() > 1 {
            primary.expect(&line.replacen('@', &here, 1).replace('@', &next_door), "-CROSSSLOT *");
        }
    }
    replica.expect("READONLY", "OK");
    replica.expect(&format!("CACHE.GET {here}key"), "[hit secret nil]");
    replica.expect(&format!("CACHE.GETLOCK {here}key"), "-MOVED *");
}

#[test]
fn a_killed_primarys_work_goes_on_at_its_replica() {
    let mut cluster = Cluster::start(3, "");
    let [tag] = cluster.tags(0);
    let mut doomed = cluster.primary(0).client();
    let work = InFlight::begin(&mut doomed, &tag);
    let waiters = work.park(cluster.primary(0));
    race_a_held_repeat(&mut doomed, &format!("{tag}raced"));
    cluster.sync();

    cluster.kill_primary(0);
    for mut waiter in waiters {
        assert!(waiter.try_receive().is_err_and(|error| !error.is_timeout()));
    }
    let mut heir = cluster.primary(0).client();
    heir.eventually(&format!("EXISTS {tag}raced"), "0");
    assert_eq!((heir.stat("cache_repeats_fired"), heir.stat("cache_repeats_pending")), (1, 1));
    let mut client = cluster.client();
    let mut waiter = cluster.primary(0).park(&format!("CACHE.GETLOCK {tag}locked WAIT 1h"));
    work.finish_after_failover(|line| {
        if line.contains("COMMIT") { heir.call(line) } else { routed(&mut client, line) }
    });
    waiter.expect_reply("[hit row nil]");

    cluster.nodes[3].launch();
    cluster.replica(0).client().eventually("ROLE", "[slave * connected *");
    assert_in_step(cluster.primary(0), cluster.replica(0));
}

#[test]
fn a_manual_failover_releases_the_waiters_and_hands_the_work_over() {
    let cluster = Cluster::start(3, "");
    let ([tag], old, new) = (cluster.tags(0), cluster.primary(0), cluster.replica(0));
    let work = InFlight::begin(&mut old.client(), &tag);
    let waiters = work.park(old);
    let mut heir = new.client();
    wait_until("the replica takes over", || {
        heir.call("CLUSTER FAILOVER");
        let_pass(&mut heir, 500);
        heir.call("ROLE").matches("[master *")
    });
    for mut waiter in waiters {
        let reply = waiter.receive();
        assert!(reply.matches("-UNBLOCKED *") || reply.matches("-MOVED *"), "{reply}");
    }
    work.finish_after_failover(|line| heir.call(line));
    assert_in_step(new, old);
    assert_eq!(old.client().stat("cache_waiters"), 0);
}

#[test]
fn waiters_are_released_when_the_cluster_goes_down() {
    let cluster = Cluster::start(1, "");
    let mut c = cluster.primary(0).client();
    let work = InFlight::begin(&mut c, "{a}");
    let waiters = work.park(cluster.primary(0));
    c.expect("CLUSTER DELSLOTS 0", "OK");
    for mut waiter in waiters {
        let reply = waiter.receive();
        assert!(reply.matches("-CLUSTERDOWN *") || reply.matches("-TRYAGAIN *"), "{reply}");
    }
    c.wait_for_stat("cache_waiters", 0);
    c.expect("CLUSTER ADDSLOTS 0", "OK");
    c.eventually("CLUSTER INFO", "*cluster_state:ok*");
    c.expect(&format!("CACHE.RENEW {{a}}locked {}", work.token), "1");
}

/// The server wraps all that one timer writes in one `MULTI`, whatever the slots.
#[test]
fn one_timer_writing_to_many_slots_reaches_the_replica_and_the_aof() {
    let mut cluster = Cluster::start(1, "appendonly yes");
    let mut c = cluster.primary(0).client();
    let tags: [_; 8] = cluster.tags(0);
    let mut waiters = vec![];
    let mut lines = vec![];
    for tag in &tags {
        let token = c.lock(&format!("CACHE.GETLOCK {tag}locked 1h"));
        waiters.push(cluster.primary(0).park(&format!("CACHE.GETLOCK {tag}locked 1h WAIT 1h")));
        waiters.push(cluster.primary(0).park(&format!("CACHE.WBCLAIM {tag}queue 1 1h WAIT 1h")));
        lines.extend([
            format!("CACHE.UNLOCK {tag}locked {token}"),
            format!("CACHE.WBSET {tag}queue {tag}dirty v"),
            format!("CACHE.INVALIDATE {tag}gone AGAIN 50ms"),
            format!("SET {tag}gone old"),
            format!("CACHE.INVALIDATE {tag}stale STALE 1h AGAIN 50ms"),
            format!("SET {tag}stale old"),
        ]);
    }
    // The pause holds every job back, so that one run of the timer finds them all due.
    lines.push("CLIENT PAUSE 60000 WRITE".into());
    c.pipeline(lines);
    let_pass(&mut c, 60);
    c.expect("CLIENT UNPAUSE", "OK");
    for pair in waiters.chunks_mut(2) {
        pair[0].expect_reply("[miss nil <token>]");
        pair[1].expect_reply("[[*dirty v *]]");
    }
    c.wait_for_stat("cache_repeats_pending", 0);
    assert_in_step(cluster.primary(0), cluster.replica(0));

    let digest = c.call("DEBUG DIGEST");
    cluster.nodes[1].kill();
    cluster.nodes[0].restart();
    let mut c = cluster.primary(0).client();
    assert_eq!(c.call("DEBUG DIGEST"), digest);
    for tag in &tags {
        let both = "[[miss nil nil] [stale old nil]]";
        c.eventually(&format!("CACHE.MGET {tag}gone {tag}stale"), both);
    }
}

/// For a moment after it starts, a cluster replica has no primary and looks like one itself.
#[test]
fn a_restarted_replica_leaves_overdue_repeats_to_its_primary() {
    for config in ["appendonly no", "appendonly yes"] {
        let mut cluster = Cluster::start(1, config);
        let mut primary = cluster.primary(0).client();
        // The pause keeps the primary from firing, and from sending anything more.
        let race = ["CACHE.INVALIDATE k AGAIN 1ms", "SET k old", "CLIENT PAUSE 600000 WRITE"];
        atomically(&mut primary, race);
        cluster.sync();
        cluster.nodes[1].restart();
        cluster.sync();
        let mut replica = cluster.replica(0).client();
        assert_eq!(replica.stat("cache_repeats_fired"), 0);
        replica.expect("DBSIZE", "1");

        primary.expect("CLIENT UNPAUSE", "OK");
        replica.eventually("DBSIZE", "0");
        replica.wait_for_stat("cache_repeats_pending", 0);
    }
}
