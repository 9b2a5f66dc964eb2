//! The data that 0.3.0 adds: open changes, marks, holds, distrusted values, filters that wait for
//! `BFGUARD`, values with no expiry, and the marker of a clean shutdown.

use super::files::aof_part;
use super::release_1::run;
use crate::support::{Client, Server, wait_until};

const CHANGES: i64 = 4;

/// A server with an AOF that has crashed twice, which leaves a distrusted value and a doubted filter.
pub fn crashed_server() -> Server {
    let mut server = Server::with("appendfsync no\naof-use-rdb-preamble no");
    let wait_for = |server: &Server, effect: &str| {
        wait_until(effect, || {
            String::from_utf8_lossy(&aof_part(server, ".incr.aof")).contains(effect)
        });
    };
    run(&mut server.client(), "SET distrusted old; SAVE");
    server.kill();
    server.launch();
    let mut c = server.client();
    run(&mut c, "CONFIG SET appendonly yes; CONFIG REWRITE");
    c.wait_for_stat("aof_rewrite_scheduled", 0);
    c.wait_for_stat("aof_rewrite_in_progress", 0);
    run(&mut c, "CACHE.BFRESERVE doubted 0.01 10; CACHE.BFADD doubted a; CACHE.BFGUARD doubted");
    wait_for(&server, "distrust.1");
    server.kill();
    server.launch();
    wait_for(&server, "bloom-doubt.1");
    server
}

/// Returns one more line for `tokens.txt`.
pub fn populate(c: &mut Client) -> String {
    run(c, "CACHE.LOGICALSET forever v never; CACHE.BFRESERVE reserved 0.01 10");
    run(c, "CACHE.BFADD leased a; CACHE.BFGUARD leased; CACHE.BFGUARD leased FOR 1h");
    run(c, "CACHE.BFADD reserved a; CACHE.INVALIDATETAG changing OPEN tx 1h");
    run(c, "CACHE.INVALIDATE closed OPEN tx 1h; CACHE.INVALIDATE closed CLOSE tx");
    run(c, "CACHE.INVALIDATE kept OPEN tx 1h KEEP; SET kept new");
    let mark = &c.call("CACHE.INVALIDATE changing OPEN tx 1h WITHMARK")[1];
    run(c, "CONFIG SET cache.maxmemory-changes 1 cache.maxmemory-floors 1");
    run(c, "CACHE.INVALIDATE coarse OPEN tx 1h; CACHE.INVALIDATE no-floor VERSION 9 HOLD 1h");
    run(c, "CONFIG SET cache.maxmemory-changes 5% cache.maxmemory-floors 5%");
    format!("{mark}\n")
}

/// Uses what `file` holds as its writer would have gone on to, and then removes the keys.
pub fn check(c: &mut Client, mark: &str, file: &str) {
    c.expect("CACHE.GET forever WITHTTL", "[hit v nil -1]");
    for (key, reason) in
        [("reserved", "reserved"), ("doubted", "failover-or-crash"), ("leased", "not-renewed")]
    {
        c.expect(
            &format!("CACHE.INSPECT {key}"),
            &format!("[type filter guards 0 reason {reason} *"),
        );
        c.expect(&format!("CACHE.BFGUARD {key}"), "OK");
        c.expect(&format!("CACHE.BFCHECK {key} a never"), "[1 0]");
    }
    c.expect("MGET distrusted kept", "[old new]");
    if ["stream.aof", "dump.rdb"].contains(&file) {
        check_beside_keys(c);
    }
    if file == "stream.aof" {
        let safety = c.call(&format!("CACHE.CONFIRM changing {mark}")).text();
        assert!(["pending", "safe"].contains(&&*safety), "{safety}");
        // The hold cuts a value short that would never expire.
        assert!(c.call("CACHE.SETJITTER no-floor old never VERSION 8").int() > 0);
    }
    c.call("DEL forever reserved doubted distrusted kept changing coarse closed in-tag no-floor");
    c.call("DEL leased");
}

/// The open changes and the distrusted names, which no key holds.
pub fn check_beside_keys(c: &mut Client) {
    assert_eq!(c.stat("cache_changes_open"), CHANGES);
    c.expect("CACHE.FRESH distrusted", "nil");
    for (key, tags, ttl) in [
        ("changing", "", "nil"),
        ("coarse", "", "nil"),
        ("in-tag", "TAGS 1 changing", "nil"),
        ("closed", "", "3600000"),
    ] {
        let token = c.lock(&format!("CACHE.GETLOCK {key} 1h"));
        c.expect(&format!("CACHE.SETJITTER {key} row 1h 0 TOKEN {token} {tags}"), ttl);
    }
    run(c, "CACHE.INVALIDATE kept CLOSE tx KEEP; CACHE.INVALIDATETAG changing CLOSE tx");
    c.expect("GET kept", "new");
    assert_eq!(c.stat("cache_changes_open"), CHANGES - 2);
}
