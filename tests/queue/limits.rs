//! How much one command handles, and how large a backlog may grow.

use crate::support::scenes::assert_in_step;
use crate::support::{Client, Reply, Server};

const MB: usize = 1 << 20;
const FULL: &str = "-OOM *backlog*cache.maxmemory-queues*";

fn set(c: &mut Client, key: &str, value_len: usize) -> Reply {
    c.call_args(["CACHE.WBSET", "q", key, &"v".repeat(value_len)])
}

fn claim_all(c: &mut Client) -> Vec<Reply> {
    c.call("CACHE.WBCLAIM q 1000000000 1h").items().to_vec()
}

fn ack(c: &mut Client, claimed: &[Reply]) -> Reply {
    let pairs = claimed.iter().flat_map(|write| [write[0].text(), write[2].to_string()]);
    c.call_args(["CACHE.WBACK", "q", "1h"].map(String::from).into_iter().chain(pairs))
}

#[test]
fn a_claim_stops_at_its_limits_and_an_ack_takes_what_one_claim_gives() {
    let server = Server::start();
    let mut c = server.client();
    // How many keys of what length, with what values, and how many of them one claim gives.
    for (count, key_len, value_len, limit) in
        [(2001, 4, 1, 2000), (5, MB / 4, 1, 4), (5, 1, MB, 4), (2, MB, 16 * MB, 1)]
    {
        for n in (0..count).map(|n: usize| n.to_string()) {
            let key = "k".repeat(key_len - n.len()) + &n;
            assert!(set(&mut c, &key, value_len).matches("OK"));
        }
        let (first, second) = (claim_all(&mut c), claim_all(&mut c));
        assert_eq!([first.len(), second.len()], [limit, 1]);
        let refusal = ack(&mut c, &[&first[..], &second].concat());
        assert!(refusal.matches("-ERR *more than one claim gives*"), "{refusal}");
        assert_eq!(ack(&mut c, &first).int(), limit as i64);
        assert_eq!(ack(&mut c, &second).int(), 1);
        c.expect("FLUSHALL", "OK");
    }
}

#[test]
fn a_waiting_worker_has_the_same_limits() {
    let server = Server::start();
    let mut c = server.client();
    c.pipeline((0..6000).map(|n| format!("CACHE.WBSET staged k{n} v")));
    let mut worker = server.park("CACHE.WBCLAIM q 6000 1h WAIT 1h");
    c.expect("RENAME staged q", "OK");
    assert_eq!(worker.receive().items().len(), 2000);
}

#[test]
fn a_key_or_value_that_is_too_large_is_refused() {
    let server = Server::start();
    let mut c = server.client();
    assert!(set(&mut c, "k", 16 * MB + 1).matches("-ERR value is too large*16 MiB*"));
    let key = "k".repeat(MB + 1);
    assert!(set(&mut c, &key, 1).matches("-ERR key is too long*1 MiB*"));
    assert!(c.call_args(["CACHE.WBDEL", "q", &key]).matches("-ERR key is too long*"));
    c.expect("DBSIZE", "0");
}

/// Writes new keys until they are refused, and returns how many were taken.
fn fill_backlog(c: &mut Client, attempts: usize) -> usize {
    let replies = c.pipeline((0..attempts).map(|n| format!("CACHE.WBSET q post:{n}:likes 9")));
    let taken = replies.iter().take_while(|reply| reply.matches("OK")).count();
    assert!(taken < attempts && replies[taken..].iter().all(|reply| reply.matches(FULL)));
    taken
}

#[test]
fn with_the_shipped_limit_a_backlog_without_workers_leaves_most_of_the_cache() {
    let conf = include_str!("../../redis.conf");
    let limit = conf.lines().find(|line| line.starts_with("cache.maxmemory-queues ")).unwrap();
    let server = Server::with(&format!("maxmemory 32mb\nmaxmemory-policy volatile-lru\n{limit}"));
    let mut c = server.client();
    c.pipeline((0..35_000).map(|n| format!("SETEX cached:{n} 3600 {}", "v".repeat(1000))));
    let cached = c.call("DBSIZE").int();
    let dirty = fill_backlog(&mut c, 120_000) as i64;
    let left = c.call("DBSIZE").int() - dirty;
    assert!(dirty > 20_000 && left > cached * 2 / 3, "{dirty} dirty, {left} of {cached} cached");
}

#[test]
fn the_gauge_counts_the_queue_and_the_dirty_keys_themselves() {
    let server = Server::start();
    let mut c = server.client();
    for (count, value) in [(30_000, "9".to_owned()), (3000, "v".repeat(2000))] {
        let before = server.memory();
        c.pipeline((0..count).map(|n| format!("CACHE.WBSET q post:{n}:likes {value}")));
        let (reported, used) = (c.stat("cache_wb_bytes"), server.memory() - before);
        assert!((used * 8 / 10..used * 12 / 10).contains(&reported), "{reported} for {used}");
        c.expect("FLUSHALL SYNC", "OK");
        c.wait_for_stat("cache_wb_bytes", 0);
    }
}

#[test]
fn a_full_backlog_refuses_new_keys_and_large_growth_until_a_flush() {
    let server = Server::with("cache.maxmemory-queues 64kb");
    let mut c = server.client();
    fill_backlog(&mut c, 1000);
    assert!(c.stat("cache_wb_bytes") <= 64 << 10);
    c.expect("SET a-clean-counter 1", "OK");
    let before = c.call("DEBUG DIGEST");
    c.expect("CACHE.WBINCRBY q a-clean-counter 1", FULL);
    c.expect("CACHE.WBDEL q a-clean-counter", FULL);
    c.expect("CACHE.WBSET other-queue a-clean-counter 2", FULL);
    assert!(set(&mut c, "post:0:likes", 2000).matches(FULL));
    assert_eq!(c.call("DEBUG DIGEST"), before);

    // Values that grow a little are taken, but not without end.
    let mut grows = |n: &usize| set(&mut c, "post:0:likes", n * 1000).matches("OK");
    assert_eq!((1..100).take_while(&mut grows).count(), 4);
    c.configure("cache.maxmemory-queues", "1");
    c.expect("CACHE.WBINCRBY q post:1:likes 1000000", "1000009");
    c.expect("CACHE.WBDEL q post:2:likes", "OK");
    assert!(set(&mut c, "post:0:likes", 4000).matches("OK"));

    c.configure("cache.maxmemory-queues", "64kb");
    let claimed = claim_all(&mut c);
    assert_eq!(ack(&mut c, &claimed).int(), claimed.len() as i64);
    c.expect("CACHE.WBINCRBY q a-clean-counter 1", "2");
}

#[test]
fn a_replica_and_a_restart_take_a_backlog_above_the_limit() {
    for config in ["", "appendonly yes"] {
        let mut server = Server::with(&format!("cache.maxmemory-queues 1kb\n{config}"));
        let (replica, mut c) = (server.replica(), server.client());
        replica.client().configure("cache.maxmemory-queues", "1kb");
        c.configure("cache.maxmemory-queues", "0");
        c.pipeline((0..100).map(|n| format!("CACHE.WBSET q k{n} v")));
        assert_in_step(&server, &replica);
        server.restart();
        let mut c = server.client();
        assert_eq!(c.stat("cache_wb_backlog"), 100);
        c.expect("CACHE.WBSET q new v", FULL);
    }
}
