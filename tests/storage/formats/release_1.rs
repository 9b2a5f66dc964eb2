//! The data in every fixture: what 0.1.0 could store.

use super::files::pack;
use crate::support::scenes::let_pass;
use crate::support::{Client, Reply};

pub const REPEATS: i64 = 2;

pub fn run(c: &mut Client, lines: &str) {
    for line in lines.split("; ") {
        assert!(!matches!(c.call(line), Reply::Error(_)), "{line}");
    }
}

/// Leaves a key in each state by way of every effect. Returns `tokens.txt` and `loadchunk.resp`.
pub fn populate(c: &mut Client) -> (String, Vec<u8>) {
    run(c, "CACHE.SETJITTER string s 1h; CACHE.LOGICALSET fresh f 1h; CACHE.SETNULL null 1h");
    run(c, "SET stale old; CACHE.INVALIDATE stale STALE 1h AGAIN 30m");
    run(c, "CACHE.INVALIDATE stale STALE 1h AGAIN 1h");
    run(c, "SET deleted v; CACHE.INVALIDATE deleted AGAIN 1ms");
    let [locked, failed] = ["locked", "backoff"].map(|key| c.lock(&format!("CACHE.GETLOCK {key}")));
    run(c, &format!("CACHE.RENEW locked {locked} 1h; CACHE.UNLOCK backoff {failed} FAILED 1h"));
    run(c, "SET outdated before EX 3600");
    let outdated = c.lock("CACHE.GETLOCK outdated 1h EARLY 2h");
    run(c, "CACHE.INVALIDATE outdated STALE 1h");

    run(c, "CACHE.BFADD implicit a");
    let first_load = c.call("CACHE.BFREBUILD filter BEGIN 0.000001 20");
    run(c, &format!("CACHE.BFREBUILD filter COMMIT {first_load}"));
    c.pipeline((0..15).map(|n| format!("CACHE.BFMADD filter {n} {}", n + 15)));
    let (mut chunks, mut cursor) = (vec![], 0);
    while let [Reply::Int(next @ 1..), chunk] =
        c.call(&format!("CACHE.BFSCANDUMP filter {cursor}")).items()
    {
        cursor = *next;
        let head = format!("CACHE.BFLOADCHUNK loaded {cursor}");
        chunks.push(head.split(' ').map(Vec::from).chain([chunk.bytes().into()]).collect());
        assert!(c.call_args(chunks.last().unwrap()).matches("OK"));
    }
    let rebuild = c.call("CACHE.BFREBUILD filter BEGIN 0.01 100");
    run(c, "CACHE.BFADD filter 0");

    run(c, "CACHE.WBSET queue acknowledged 1; CACHE.WBSET queue claimed 2");
    let claims = c.call("CACHE.WBCLAIM queue 2 1h");
    run(c, &format!("CACHE.WBACK queue 1h acknowledged {}", claims[0][2]));
    run(c, "CACHE.WBSET queue unclaimed 3");
    let_pass(c, 5);
    (format!("{locked}\n{outdated}\n{rebuild}\n{}\n", claims[1][2]), pack(&chunks))
}

/// Uses each key as its writer would have gone on to.
pub fn check(c: &mut Client, &[locked, outdated, rebuild, sequence]: &[&str; 4]) {
    c.expect("DBSIZE", "14");
    c.expect("CACHE.MGET string fresh stale", "[[hit s nil] [hit f nil] [stale old nil]]");
    c.expect("CACHE.MGET null deleted", "[[absent nil nil] [miss nil nil]]");
    c.expect("CACHE.MGETLOCK locked backoff", "[[busy nil nil] [shed nil nil]]");
    c.expect("PEXPIRETIME fresh", "-1");
    assert!(c.call("TTL stale").int() > 0);
    c.expect(&format!("CACHE.RENEW locked {locked} 1h"), "1");
    c.expect(&format!("CACHE.SETJITTER locked row 1h 0 TOKEN {locked}"), "3600000");
    c.expect("CACHE.LOGICALGET outdated", "[stale before nil]");
    c.expect(&format!("CACHE.SETJITTER outdated after 1h TOKEN {outdated}"), "0");

    check_filter(c, "filter");
    check_filter(c, "loaded");
    c.expect(&format!("CACHE.BFREBUILD filter ABORT {rebuild}"), "OK");
    c.expect("CACHE.BFMEXISTS implicit a never", "[1 0]");
    c.expect("CACHE.BFCHECK implicit never", "[1]");

    c.expect("CACHE.INSPECT queue", "[type queue backlog 2 claimed 1 *");
    let next = c.expect("CACHE.WBCLAIM queue 9", "[[unclaimed 3 *]]")[0][2].int();
    assert!(next > sequence.parse().unwrap());
    c.expect(&format!("CACHE.WBACK queue 1h claimed {sequence}"), "1");
    c.expect("MGET acknowledged claimed", "[1 2]");
}

/// A change of hash or layout would lose items.
pub fn check_filter(c: &mut Client, key: &str) {
    let items: Vec<_> = (0..30).map(|n| n.to_string()).collect();
    let all_found = format!("[{} 0]", ["1"; 30].join(" "));
    c.expect(&format!("CACHE.BFCHECK {key} {} never", items.join(" ")), &all_found);
    c.expect(&format!("CACHE.BFINFO {key} FILTERS"), "[2]");
}
