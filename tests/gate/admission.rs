//! Gates on a real server. Their arithmetic is tested on a virtual clock, in `src/gate`.

use crate::support::Server;
use crate::support::gates::gated;

#[test]
fn every_way_of_getting_a_lock_passes_the_gate_and_a_hit_does_not() {
    let (server, mut c) = gated("* concurrency=1");
    c.all(["SET early v EX 100", "CACHE.LOGICALSET stale v 1ms 0"]);
    c.eventually("CACHE.GET stale", "[stale *");
    c.lock("CACHE.GETLOCK first 1h");
    assert!(
        c.expect("CACHE.GETLOCK cold WAIT 1h WITHTTL", "[shed nil nil *]")[3].int() > 3_500_000
    );
    c.expect("CACHE.MGETLOCK a early", "[[shed nil nil] [hit v nil]]");
    c.expect("CACHE.GETLOCK early EARLY 1h", "[hit v nil]");
    c.expect("CACHE.LOGICALGET stale", "[stale v nil]");
    // A DEL voids the lock, but its load is still running in the database.
    let mut waiter = server.park("CACHE.GETLOCK first WAIT 1h");
    c.call("DEL first");
    waiter.expect_reply("[shed nil nil]");
    c.expect("CACHE.GATES", "[[* in-flight 1 granted 1 shed 5 failed 0 *]]");
    c.expect("DBSIZE", "2");

    // A hard delete is final here too.
    c.call("DEL stale");
    c.expect("CACHE.LOGICALGET stale", "[shed nil nil]");
}

#[test]
fn a_slot_comes_back_however_its_load_ends() {
    let (_server, mut c) = gated("* concurrency=1");
    let endings: [&[&str]; 7] = [
        &["CACHE.SETJITTER k v 60 TOKEN *"],
        &["CACHE.SETNULL k TOKEN *"],
        &["CACHE.UNLOCK k *"],
        &["CACHE.UNLOCK k * FAILED"],
        &["DEL k", "CACHE.LOGICALSET k v 60 TOKEN *"],
        &["DEL k", "LPUSH k x", "CACHE.UNLOCK k *"],
        &["CACHE.RENEW k * 1ms"],
    ];
    for ending in endings {
        c.call("DEL k");
        let token = c.lock("CACHE.GETLOCK k 1h");
        c.expect("CACHE.GETLOCK other", "[shed nil nil]");
        c.pipeline(ending.iter().map(|line| line.replace('*', &token)));
        c.eventually("CACHE.GATES", "* in-flight 0 *");
    }
    c.expect("CACHE.GATES", "* granted 7 shed 7 failed 2 *]]");
}

#[test]
fn the_longest_prefix_applies_and_a_rate_is_never_exceeded() {
    let (_server, mut c) = gated("* rate=1; product:* rate=50; product:free:*");
    let start = std::time::Instant::now();
    let mut granted = |prefix: &str| {
        let replies = c.pipeline((0..500).map(|n| format!("CACHE.GETLOCK {prefix}{n}")));
        replies.iter().filter(|reply| reply[0].text() == "miss").count() as u128
    };
    let (other, product, free) = (granted("user:"), granted("product:"), granted("product:free:"));
    let allowed = |rate: u128| rate..=rate + rate * (start.elapsed().as_millis() + 1) / 1000;
    assert!(allowed(1).contains(&other) && allowed(50).contains(&product), "{other} {product}");
    assert_eq!(free, 500);

    let shed = c.eventually("CACHE.GETLOCK late 1ms WITHTTL", "[shed nil nil *]");
    std::thread::sleep(std::time::Duration::from_millis(shed[3].int() as u64));
    c.lock("CACHE.GETLOCK on-time");
}

#[test]
fn the_breaker_opens_serves_stale_values_and_closes_after_a_probe() {
    let (server, mut c) = gated("* trip=50% min-loads=2 window=1h cooldown=1h");
    c.call("CACHE.LOGICALSET stale v 1ms 0");
    let failed = c.lock("CACHE.GETLOCK a 1h");
    c.call(&format!("CACHE.UNLOCK a {failed} FAILED 0"));
    c.lock("CACHE.GETLOCK silent 1ms");
    c.wait_for_stat("cache_gates_open", 1);
    c.expect("CACHE.LOGICALGET stale", "[stale v nil]");
    c.expect("CACHE.GETLOCK a", "[shed nil nil]");
    server.resp3_client().expect(
        "CACHE.GATES",
        "[{pattern *, rate nil, concurrency nil, trip 50%, min-loads 2, window 3600000, cooldown 3600000, \
         breaker open, in-flight 0, granted 2, shed 2, failed 2, *}]",
    );

    // An operator who shortens the cooldown need not sit out the old one.
    c.configure("cache.gates", "* trip=50% min-loads=2 window=1h cooldown=1ms");
    let probe = c.eventually("CACHE.GETLOCK a 1h", "[miss nil <token>]")[2].text();
    c.expect("CACHE.GETLOCK b", "[shed nil nil]");
    c.expect("CACHE.GATES", "* breaker half-open *");
    c.call(&format!("CACHE.SETJITTER a v 60 TOKEN {probe}"));
    c.lock("CACHE.GETLOCK b");
    assert_eq!(c.stat("cache_gates_open"), 0);
}

#[test]
fn a_bad_setting_leaves_the_old_gates_and_a_surviving_pattern_keeps_its_state() {
    let (_server, mut c) = gated("a* concurrency=1; b* concurrency=1");
    let token = c.lock("CACHE.GETLOCK a1 1h");
    let before = c.call("CACHE.GATES");
    assert!(
        c.call_args(["CONFIG", "SET", "cache.gates", "a* rate=5; c* sped=1"])
            .matches("-ERR *'sped'*")
    );
    assert!(
        c.call_args(["CONFIG", "SET", "cache.gates", "", "cache.lock-ttl-ms", "0"])
            .matches("-ERR *")
    );
    assert_eq!(c.call("CACHE.GATES"), before);

    c.configure("cache.gates", "a1* rate=5; a* concurrency=2");
    c.expect(
        "CACHE.GATES",
        "[[pattern a1* * in-flight 0 *] [pattern a* * concurrency 2 * in-flight 1 granted 1 *]]",
    );
    c.call(&format!("CACHE.UNLOCK a1 {token}"));
    c.expect("CACHE.GATES", "[[*] [pattern a* * in-flight 0 granted 1 *]]");
    c.configure("cache.gates", "");
    c.expect("CACHE.GATES", "[]");
}

#[test]
fn config_rewrite_round_trips() {
    let mut server = Server::start();
    for setting in ["caf\u{e9}:{x}\\* rate=1000 trip=12.5% cooldown=2s;\n * concurrency=5", ""] {
        let mut c = server.client();
        c.configure("cache.gates", setting);
        let before = c.call("CACHE.GATES");
        c.expect("CONFIG REWRITE", "OK");
        server.restart();
        assert_eq!(server.client().call("CONFIG GET cache.gates")[1].text(), setting);
        assert_eq!(server.client().call("CACHE.GATES"), before);
    }
}

#[test]
fn a_dead_holders_slot_goes_to_its_waiter() {
    let (_server, mut c) = gated("* concurrency=1");
    c.lock("CACHE.GETLOCK k 2ms");
    for _ in 0..300 {
        c.expect("CACHE.GETLOCK k 2ms WAIT 1h", "[miss nil <token>]");
    }
}

#[test]
fn a_demoted_primary_forgets_its_loads() {
    let (_server, mut c) = gated("* concurrency=1 trip=50% min-loads=1");
    let other = Server::start();
    c.lock("CACHE.GETLOCK a 1h");
    c.all([&format!("REPLICAOF 127.0.0.1 {}", other.port), "REPLICAOF NO ONE"]);
    c.expect("CACHE.GATES", "* breaker closed in-flight 0 granted 1 *");
}
