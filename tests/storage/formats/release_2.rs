//! The data that 0.2.0 adds: passes, floors, tags and write-behind deletes.

use super::release_1::run;
use crate::support::Client;
use crate::support::scenes::atomically;

pub const REPEATS: i64 = 1;

/// Returns one more line for `tokens.txt`. It leaves writes paused, so that the stream ends with a
/// tag's invalidation and not with its sweep.
pub fn populate(c: &mut Client) -> String {
    let first = c.lock("CACHE.GETLOCK passed 1h");
    run(c, &format!("CACHE.UNLOCK passed {first} PASS 1h"));
    let passed = c.lock("CACHE.GETLOCK passed 1h");
    run(c, "CACHE.SETJITTER versioned v 1h VERSION 7; CACHE.INVALIDATE held VERSION 9 HOLD 1h");
    run(c, "CACHE.SETJITTER page p 1h TAGS 2 a b; CACHE.SETNULL no-page 1h TAGS 1 b");
    run(c, "CACHE.SETJITTER old-page o 1h TAGS 2 a c");
    c.lock("CACHE.GETLOCK page 1h EARLY 2h");
    run(c, "CACHE.WBSET deletes row 1; CACHE.WBDEL deletes row");
    atomically(c, ["CACHE.INVALIDATETAG c STALE 1h AGAIN 1h", "CLIENT PAUSE 60000 WRITE"]);
    format!("{passed}\n")
}

/// Uses each key as its writer would have gone on to, and then removes it.
pub fn check(c: &mut Client, passed: &str) {
    c.lock("CACHE.GETLOCK passed");
    c.expect(&format!("CACHE.SETJITTER passed row 1h 0 TOKEN {passed}"), "3600000");
    c.expect("CACHE.GET versioned WITHVERSION", "[hit v nil 7]");
    c.expect("CACHE.GET held WITHVERSION", "[miss nil nil 9]");
    c.expect("CACHE.SETJITTER held old 1h VERSION 8", "nil");
    c.expect("CACHE.MGET page no-page old-page", "[[hit p nil] [absent nil nil] [stale o nil]]");
    c.expect("CACHE.INVALIDATETAG b", "OK");
    c.expect("CACHE.MGET page no-page old-page", "[[miss nil nil] [miss nil nil] [stale o nil]]");
    c.expect("CACHE.INVALIDATETAG a", "OK");
    c.expect("CACHE.GET old-page", "[miss nil nil]");
    c.expect("CACHE.GET row", "[absent nil nil]");
    c.expect("CACHE.WBCLAIM deletes 9", "[[row nil *]]");
    c.call("DEL passed versioned held page no-page old-page deletes row");
}
