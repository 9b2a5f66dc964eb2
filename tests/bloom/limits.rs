//! Memory: what a filter takes, and what it may.

use super::rows::{add, assert_guards, assert_holds, assert_open, begin, dump, load, reserve};
use crate::support::{Client, Server, wait_until};

const TOO_LARGE: &str = "-ERR Insufficient memory to create filter: *cache.bloom-max-bytes is *";
const NO_MEMORY: &str = "-ERR Insufficient memory to create filter: *maxmemory*";

#[test]
fn memory_usage_is_what_the_server_gave_and_close_to_the_classic_formula() {
    let server = Server::start();
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE warm-up 0.01 100", "OK");
    client.stat("used_memory");
    for capacity in [10_000, 500_000, 1_000_000, 30_000_000] {
        let before = client.stat("used_memory");
        client.expect(&format!("CACHE.BFRESERVE f{capacity} 0.01 {capacity} NONSCALING"), "OK");
        let taken = client.stat("used_memory") - before;
        let usage = client.call(&format!("MEMORY USAGE f{capacity}")).int();
        assert!(usage as f64 <= 1.05 * f64::from(capacity) * 9.585 / 8.0, "{usage}");
        // The client's own buffers come and go.
        assert!((taken - usage).abs() < 65_536, "{taken} taken, {usage} reported");
    }
}

#[test]
fn nothing_creates_a_filter_over_the_size_limit() {
    let server = Server::start();
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE g 1e-20 1073741824", TOO_LARGE);
    reserve(&mut client, "f", "0.01 1000000");
    add(&mut client, "f", 0..1000);
    let (chunks, payload) = (dump(&mut client, "f"), client.call("DUMP f"));
    client.configure("cache.bloom-max-bytes", "1mb");
    client.expect("CACHE.BFRESERVE g 0.01 1000000", TOO_LARGE);
    client.expect("CACHE.BFINSERT g CAPACITY 1000000 ITEMS a", TOO_LARGE);
    client.expect("CACHE.BFREBUILD g BEGIN 0.01 1000000", TOO_LARGE);
    client.expect("CACHE.BFREBUILD f BEGIN 0.01 1000000", TOO_LARGE);
    load(&mut client, "g", &chunks[0], TOO_LARGE);
    assert!(client.call_args([&b"RESTORE"[..], b"g", b"0", payload.bytes()]).matches("-ERR*"));
    client.expect("COPY f g", "-ERR*");
    client.expect("EXISTS g", "0");
    client.expect("DEBUG RELOAD", "OK");
    assert_guards(&mut client, "f", 0..1000);
}

#[test]
fn growth_stops_at_the_size_limit_and_the_filter_stays_whole() {
    let server = Server::with("cache.bloom-max-bytes 1mb");
    let mut client = server.client();
    reserve(&mut client, "f", "1e-9 100 EXPANSION 32768");
    add(&mut client, "f", 0..100);
    client.expect("CACHE.BFADD f 100", "-ERR problem inserting into filter: *bloom-max-bytes*");
    assert_holds(&mut client, "f", 0..100);
    assert_open(&mut client, "f", "refused-add");
}

#[test]
fn a_filter_must_fit_in_what_maxmemory_leaves() {
    let server = Server::with("maxmemory 20mb");
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE f 0.01 10000000 NONSCALING", "OK");
    client.expect("CACHE.BFRESERVE g 0.01 10000000 NONSCALING", NO_MEMORY);
    client.expect("CACHE.BFREBUILD f BEGIN 0.01 10000000", NO_MEMORY);
    client.expect("COPY f g", "-ERR*");
    client.expect("SET still works", "OK");
}

#[test]
fn a_full_cache_makes_room_for_a_filter_but_is_not_emptied_for_one() {
    let server = Server::with("maxmemory 16mb\nmaxmemory-policy allkeys-lru");
    let mut client = server.client();
    client.pipeline((0..2000).map(|key| format!("SETRANGE k{key} 10000 x")));
    assert!(client.stat("evicted_keys") > 0);
    client.expect("CACHE.BFRESERVE g 0.01 10000000 NONSCALING", NO_MEMORY);
    client.expect("CACHE.BFRESERVE f 0.01 1000000 NONSCALING", "OK");
}

#[test]
fn a_filter_grows_and_keeps_guarding_in_a_full_cache() {
    let server = Server::with("maxmemory 16mb\nmaxmemory-policy volatile-lru");
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 100");
    client.pipeline((0..20_000).map(|key| format!("SETEX k{key} 600 {}", "v".repeat(1000))));
    assert!(client.stat("evicted_keys") > 0);
    for batch in 0..200 {
        client
            .pipeline((0..20).map(|key| format!("SETEX n{batch}:{key} 600 {}", "v".repeat(1000))));
        add(&mut client, "f", batch * 100..(batch + 1) * 100);
    }
    assert_guards(&mut client, "f", 0..20_000);
}

#[test]
fn no_room_is_promised_when_nothing_can_be_evicted() {
    let server = Server::with("maxmemory 20mb\nmaxmemory-policy volatile-lru");
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE f 0.01 14000000 NONSCALING", "OK");
    client.expect("CACHE.BFRESERVE g 0.01 2080000 NONSCALING", NO_MEMORY);
    client.expect("SET still works", "OK");
}

/// A cache that is full to the brim, and whose statistics show no eviction.
fn full_cache(db: u8, ttl: &str) -> (Server, Client) {
    let server = Server::with("maxmemory-policy volatile-lru");
    let mut client = server.client();
    client.expect(&format!("SELECT {db}"), "OK");
    reserve(&mut client, "f", "0.01 100 EXPANSION 5000");
    client.expect("SET volatile v EX 3600", "OK");
    client.pipeline((0..15_000).map(|key| format!("SET k{key} {} {ttl}", "v".repeat(1000))));
    let limit = client.stat("used_memory") + 200_000;
    client.configure("maxmemory", &limit.to_string());
    client.expect("CONFIG RESETSTAT", "OK");
    (server, client)
}

#[test]
fn a_filter_grows_in_a_full_cache_after_the_statistics_are_reset() {
    for db in [0, 15] {
        let (_server, mut client) = full_cache(db, "EX 3600");
        add(&mut client, "f", 0..200);
        assert_guards(&mut client, "f", 0..200);
        client.eventually("SET still works", "OK");
    }
}

#[test]
fn a_few_keys_with_a_ttl_make_no_room_for_a_filter() {
    let (_server, mut client) = full_cache(0, "");
    client.expect("CACHE.BFRESERVE g 0.01 500000", NO_MEMORY);
    client.expect("SET still works", "OK");
}

#[test]
fn the_memory_of_filters_and_queues_does_not_count_as_evictable() {
    let server = Server::with("maxmemory-policy volatile-lru");
    let mut client = server.client();
    client.expect("CACHE.BFRESERVE f 0.01 12000000 NONSCALING", "OK");
    client.pipeline((0..1000).map(|key| format!("CACHE.WBSET q d{key} {}", "v".repeat(8000))));
    client.pipeline((0..100).map(|key| format!("SET k{key} v EX 3600")));
    let limit = client.stat("used_memory") + 200_000;
    client.configure("maxmemory", &limit.to_string());
    client.expect("CACHE.BFRESERVE g 0.01 2000000 NONSCALING", NO_MEMORY);
    client.expect("SET still works", "OK");
}

#[test]
fn the_log_warns_of_a_filter_that_is_too_large_to_migrate() {
    for setting in ["proto-max-bulk-len", "client-query-buffer-limit"] {
        let server = Server::with(&format!("{setting} 2mb"));
        let mut client = server.client();
        let warnings = |key: &str| {
            let about_key = |line: &&str| line.contains(&format!("filter '{key}'"));
            server.log().lines().filter(about_key).filter(|line| line.contains(setting)).count()
        };
        client.expect("CACHE.BFRESERVE reserved 0.01 2000000", "OK");
        client.expect("CACHE.BFRESERVE grown 0.01 100 EXPANSION 20000", "OK");
        client.expect("CACHE.BFRESERVE rebuilt 0.01 1000000", "OK");
        assert_eq!(["reserved", "grown", "rebuilt"].map(warnings), [1, 0, 0]);
        add(&mut client, "grown", 0..200);
        let token = begin(&mut client, "rebuilt", "0.01 1000000");
        client.expect(&format!("CACHE.BFREBUILD rebuilt COMMIT {token}"), "OK");
        assert_eq!(["reserved", "grown", "rebuilt"].map(warnings), [1, 1, 1]);
    }
}

#[test]
fn evicting_a_large_filter_is_enough_to_make_room() {
    let server = Server::with("maxmemory-policy allkeys-lru\nlazyfree-lazy-eviction no");
    let mut client = server.client();
    client.pipeline((0..10).map(|key| format!("CACHE.BFRESERVE f{key} 0.01 8000000 NONSCALING")));
    let limit = client.stat("used_memory") - 1_000_000;
    client.configure("maxmemory", &limit.to_string());
    client.expect("DBSIZE", "9");
}

/// Other systems zero a filter by writing to it.
#[test]
#[cfg(target_os = "linux")]
fn a_gigabyte_filter_is_not_touched_until_it_is_used() {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 900000000 NONSCALING");
    assert!(client.stat("used_memory") > 1 << 30);
    let status = std::fs::read_to_string(format!("/proc/{}/statm", server.pid())).unwrap();
    let resident_pages: u64 = status.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(resident_pages * 4096 < 200 << 20, "{resident_pages} pages");
    add(&mut client, "f", 0..200);
    assert_guards(&mut client, "f", 0..200);
    client.expect("DEL f", "1");
    wait_until("it is freed", || client.stat("used_memory") < 100 << 20);
}

#[test]
fn a_new_filter_has_none_of_the_bits_of_a_freed_one() {
    let server = Server::start();
    let mut client = server.client();
    for _ in 0..3 {
        reserve(&mut client, "f", "0.01 1000000");
        let chunks = dump(&mut client, "f");
        let bits = chunks[1..].iter().flat_map(|(_, chunk)| &chunk[40..chunk.len() - 8]);
        assert!(bits.into_iter().all(|&byte| byte == 0));
        add(&mut client, "f", 0..20_000);
        client.expect("DEL f", "1");
    }
}
