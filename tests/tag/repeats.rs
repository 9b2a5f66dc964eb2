//! `CACHE.INVALIDATETAG ... AGAIN`.

use super::hold_the_sweep;
use crate::support::copies::{from_aof, from_rdb};
use crate::support::scenes::{assert_in_step, atomically, let_pass};
use crate::support::{Client, Server};

/// Stores an old row between an invalidation and its repeat, which a write pause holds back.
fn race_a_held_repeat(c: &mut Client) {
    hold_the_sweep(c, ["CACHE.INVALIDATETAG t AGAIN 1ms", "CACHE.SETJITTER k old 1h TAGS 1 t"]);
}

#[test]
fn a_repeat_invalidates_and_fences_what_came_in_between() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = primary.client();
    let replies = atomically(
        &mut c,
        [
            "CACHE.INVALIDATETAG t AGAIN 1ms",
            "CACHE.INVALIDATETAG soft STALE 1h AGAIN 1ms",
            "CACHE.SETJITTER a old 1h TAGS 1 t",
            "CACHE.SETJITTER b old 1h TAGS 1 soft",
            "SET t unrelated",
            "CACHE.GETLOCK page 1h",
        ],
    );
    c.wait_for_stat("cache_repeats_fired", 2);
    c.expect("CACHE.MGET a b t", "[[miss nil nil] [stale old nil] [hit unrelated nil]]");
    c.expect(&format!("CACHE.SETJITTER page old 1h TOKEN {} TAGS 1 t", replies[5][2]), "nil");
    super::wait_for_the_sweep(&mut c);
    assert_in_step(&primary, &replica);
    for mut c in [c, replica.client()] {
        assert_eq!((c.stat("cache_repeats_pending"), c.stat("cache_repeats_bytes")), (0, 0));
    }
}

#[test]
fn a_tag_and_a_key_of_one_name_have_separate_repeats() {
    let server = Server::start();
    let mut c = server.client();
    c.pipeline(["10m", "20m", "30m"].map(|delay| format!("CACHE.INVALIDATETAG t AGAIN {delay}")));
    assert_eq!(c.stat("cache_repeats_pending"), 2);
    c.all(["CACHE.SETJITTER k v 1h TAGS 1 t", "CACHE.INVALIDATE t AGAIN 1ms", "SWAPDB 0 1"]);
    c.wait_for_stat("cache_repeats_fired", 1);
    c.call("SELECT 1");
    c.expect("CACHE.GET k", "[hit v nil]");
    assert_eq!(c.stat("cache_repeats_pending"), 2);
}

#[test]
fn a_repeat_of_a_tag_neither_lowers_nor_prolongs_a_floor() {
    let server = Server::with("cache.version-hold-ms 3600000");
    let mut c = server.client();
    atomically(
        &mut c,
        [
            "CACHE.INVALIDATETAG t AGAIN 1ms",
            "CACHE.INVALIDATE k VERSION 5 HOLD 10m",
            "CACHE.SETJITTER k v 1h VERSION 7 TAGS 1 t",
        ],
    );
    c.eventually("CACHE.GET k WITHVERSION", "[miss nil nil 7]");
    assert!(c.call("CACHE.INSPECT k").field("hold-ms").int() <= 600_000);
}

#[test]
fn it_waits_for_a_pause_to_end_and_for_a_replica_to_be_promoted() {
    let mut primary = Server::start();
    let early = primary.replica();
    let mut c = primary.client();
    c.call("CACHE.INVALIDATETAG far AGAIN 1h");
    let late = primary.replica();
    late.client().wait_for_stat("cache_repeats_pending", 1);
    race_a_held_repeat(&mut c);
    let_pass(&mut c, 50);
    c.expect("CACHE.GET k", "[hit old nil]");
    [&early, &late].into_iter().for_each(|replica| primary.sync(replica));
    primary.kill();
    for replica in [early, late] {
        let mut r = replica.client();
        r.expect("CACHE.GET k", "[hit old nil]");
        r.call("REPLICAOF NO ONE");
        r.eventually("EXISTS k", "0");
        assert_eq!(r.stat("cache_repeats_pending"), 1);
    }
}

#[test]
fn it_survives_a_restart_wherever_a_keys_repeat_does() {
    let server = Server::with("appendonly yes");
    race_a_held_repeat(&mut server.client());
    from_aof(&server).client().eventually("EXISTS k", "0");
    let kept = if server.version() >= (7, 2) { "[miss nil nil]" } else { "[hit old nil]" };
    from_rdb(&server).client().eventually("CACHE.GET k", kept);
}

#[test]
fn past_the_limit_on_repeats_it_invalidates_and_says_that_none_was_kept() {
    let server = Server::with("cache.maxmemory-repeats 4kb");
    let mut c = server.client();
    c.pipeline((0..1000).map(|n| format!("CACHE.INVALIDATETAG unused:{n} AGAIN 1h")));
    c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
    c.expect("CACHE.INVALIDATETAG t AGAIN 1h", "-OOM *no repeat was kept*");
    c.expect("CACHE.GET k", "[miss nil nil]");
    assert!(c.stat("cache_repeats_pending") < 100);
}
