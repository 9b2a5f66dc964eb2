//! Another module asks to wait, through `RedisModule_Call` with "K". Its answer comes at once, as in a
//! script, because some servers crash if such a call is blocked and then given up.

use super::{expect_its_reply, start};

#[test]
fn a_calling_module_is_answered_at_once() {
    let (_server, mut c) = start();
    c.lock("CACHE.GETLOCK k 1h");
    for (wait, answer) in [
        ("CACHE.GETLOCK k WAIT 1h", "[busy nil nil]"),
        ("CACHE.LOGICALGET k WAIT 1h", "[busy nil nil]"),
        ("CACHE.BLOOMGET k f item WAIT 1h", "[busy nil nil]"),
        ("CACHE.GETLOCK free WAIT 1h", "[miss nil <token>]"),
        ("CACHE.WBCLAIM q 1 WAIT 1h", "[]"),
    ] {
        c.expect(&format!("NEIGHBOUR.CALL {wait}"), "0");
        expect_its_reply(&mut c, answer);
        c.expect("NEIGHBOUR.ABORT", "0");
        assert_eq!((c.stat("cache_waiters"), c.stat("blocked_clients")), (0, 0));
    }
}
