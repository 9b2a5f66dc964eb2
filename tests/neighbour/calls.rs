//! Another module waits, through `RedisModule_Call` with "K". Redis 7.0 has no such calls, so there
//! the answer comes at once, as it does in a script.

use super::{expect_its_reply, start};
use crate::support::scenes::atomically;

#[test]
fn a_calling_module_waits_like_any_client() {
    let (server, mut c) = start();
    let parks = server.version() >= (7, 2);
    let busy = "[busy nil nil]";
    for (wait, event, at_once, answer) in [
        ("CACHE.GETLOCK k WAIT 1h", "SET k v", busy, "[hit v nil]"),
        ("CACHE.LOGICALGET k WAIT 1h", "DEL k", busy, "[miss nil <token>]"),
        ("CACHE.BLOOMGET k f item WAIT 1h", "CACHE.SETNULL k", busy, "[absent nil nil]"),
        ("CACHE.GETLOCK k WAIT 1ms", "PING", busy, busy),
        ("CACHE.WB.CLAIM q 1 WAIT 1h", "CACHE.WB.SET q d v", "[]", "[[d v *]]"),
    ] {
        c.expect("FLUSHALL", "OK");
        c.lock("CACHE.GETLOCK k 1h");
        assert_eq!(c.call(&format!("NEIGHBOUR.CALL {wait}")).int(), i64::from(parks), "{wait}");
        c.call(event);
        expect_its_reply(&mut c, if parks { answer } else { at_once });
        assert_eq!(c.stat("cache_waiters"), 0);
    }
}

#[test]
fn a_module_that_gives_up_its_call_leaves_the_lock_to_the_next_waiter() {
    let (server, mut c) = start();
    let parks = i64::from(server.version() >= (7, 2));
    let abort = "NEIGHBOUR.ABORT";
    for steps in [[abort, "DEL k"], ["DEL k", abort]] {
        c.call("DEL k");
        c.lock("CACHE.GETLOCK k 1h");
        assert_eq!(c.call("NEIGHBOUR.CALL CACHE.GETLOCK k 1h WAIT 1h").int(), parks);
        let mut next = server.park("CACHE.GETLOCK k 1h WAIT 1h");
        assert_eq!(c.stat("cache_waiters"), parks + 1);
        let replies = atomically(&mut c, steps);
        assert_eq!(replies[0].int() + replies[1].int(), parks + 1);
        next.expect_reply("[miss nil <token>]");
        assert_eq!((c.stat("cache_waiters"), c.stat("blocked_clients")), (0, 0));
    }
}
