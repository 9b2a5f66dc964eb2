//! Floors and dirty keys in a full cache.

use crate::support::scenes::let_pass;
use crate::support::{Client, Reply, Server};

/// Writes `count` values of 1 kB, and returns how many keys there are then.
fn load(c: &mut Client, prefix: &str, count: usize) -> i64 {
    let value = "v".repeat(1000);
    c.pipeline((0..count).map(|n| format!("SET {prefix}:{n} {value} EX 3600")));
    c.call("DBSIZE").int()
}

#[test]
fn floors_of_rows_that_are_not_cached_displace_little_of_the_cache() {
    let server = Server::with("maxmemory 32mb\nmaxmemory-policy volatile-lru");
    let mut c = server.client();
    let before = load(&mut c, "row", 40_000);
    c.pipeline((0..300_000).map(|n| format!("CACHE.INVALIDATE other:{n} VERSION 2 HOLD 10m")));
    let after = c.call("KEYS row:*").items().len() as i64;
    assert!(after * 100 >= before * 95, "{after} of {before} rows are left");
}

#[test]
fn a_floor_counts_for_as_long_as_its_hold_is_prolonged() {
    let server = Server::with("cache.maxmemory-floors 100kb");
    let mut c = server.client();
    let mut hold = |keys: std::ops::Range<u32>| {
        let holds = |n| {
            ["1 HOLD 100ms", "2 HOLD 1h"].map(|it| format!("CACHE.INVALIDATE {n} VERSION {it}"))
        };
        c.pipeline(keys.flat_map(holds));
        let_pass(&mut c, 1200);
        c.call("DBSIZE").int()
    };
    assert_eq!(hold(0..400), hold(400..800));
}

#[test]
fn no_lagging_row_outlives_a_hold_whose_floor_was_evicted() {
    for policy in ["volatile-lfu", "volatile-ttl", "volatile-random"] {
        let server = Server::with(&format!("maxmemory 16mb\nmaxmemory-policy {policy}"));
        let mut c = server.client();
        load(&mut c, "before", 20_000);
        c.pipeline((0..1000).map(|n| format!("CACHE.INVALIDATE row:{n} VERSION 2 HOLD 10m")));
        load(&mut c, "after", 20_000);
        let mut cut_short = 0;
        for n in 0..1000 {
            let token = c.lock(&format!("CACHE.GETLOCK row:{n}"));
            let ttl = c.call(&format!("CACHE.SETJITTER row:{n} old 1d TOKEN {token} VERSION 1"));
            assert!(ttl == Reply::Nil || ttl.int() <= 602_000, "{policy}: {ttl}");
            cut_short += usize::from(ttl != Reply::Nil);
        }
        assert!(cut_short > 0, "{policy} evicted no floor");
    }
}

#[test]
fn waiters_whose_rows_are_below_the_floor_load_side_by_side() {
    let server = Server::with("cache.pass-ms 600000");
    let mut c = server.client();
    c.call("CACHE.INVALIDATE k VERSION 2 HOLD 1h");
    let token = c.lock("CACHE.GETLOCK k 1h");
    let mut waiters = [(); 50].map(|()| server.park("CACHE.GETLOCK k 1h WAIT 1h"));
    c.expect(&format!("CACHE.SETJITTER k old 1h TOKEN {token} VERSION 1"), "nil");
    waiters.iter_mut().for_each(|waiter| _ = waiter.expect_reply("[miss nil <token>]"));
}

#[test]
fn write_behind_needs_an_aof_but_a_backlog_can_always_be_flushed() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("CACHE.WBSET q k v", "OK");
    c.configure("cache.write-behind-volatile", "no");
    for write in ["CACHE.WBSET q k v", "CACHE.WBINCRBY q n 1", "CACHE.WBDEL q k"] {
        c.expect(write, "-ERR without an AOF *cache.write-behind-volatile yes");
    }
    let sequence = c.expect("CACHE.WBCLAIM q 1", "[[k v *]]")[0][2].int();
    c.expect(&format!("CACHE.WBACK q 1h k {sequence}"), "1");
    c.configure("appendonly", "yes");
    c.eventually("CACHE.WBSET q k v", "OK");
}

#[test]
fn dirty_keys_that_are_evicted_are_logged_counted_and_reported() {
    let server = Server::with("maxmemory 16mb\nmaxmemory-policy volatile-lru");
    let mut c = server.client();
    c.pipeline((0..5000).map(|n| format!("CACHE.WBSET q dirty:{n} v")));
    c.configure("maxmemory-policy", "allkeys-random");
    while c.call("EXISTS q").int() == 1 {
        load(&mut c, "row", 40_000);
    }
    assert!(c.stat("cache_wb_evicted") >= 5000);
    assert!(server.log().contains("was evicted"));
    c.expect("CACHE.DOCTOR", "*evicted*");
}
