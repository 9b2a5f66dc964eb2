//! A duration is accepted as Go and Java print it, wherever there is one.

use crate::support::Server;

#[test]
fn a_printed_duration_is_accepted_in_arguments_and_in_gates() {
    let server = Server::start();
    let mut c = server.client();
    for (text, millis) in [("5m0s", 300_000), ("1m30.5s", 90_500), ("PT5M", 300_000)] {
        c.expect("FLUSHALL", "OK");
        c.expect(&format!("CACHE.SETJITTER value v {text} 0s"), &millis.to_string());
        c.expect(
            &format!("CACHE.LOGICALSET logical v {text} PT0S STALE {text}"),
            &millis.to_string(),
        );
        c.expect(&format!("CACHE.SETNULL null {text} PT0S"), &millis.to_string());
        c.expect(
            &format!("CACHE.GETLOCK lock {text} WAIT PT0S WITHTTL"),
            &format!("[miss nil <token> {millis}]"),
        );
        c.expect(&format!("CACHE.INVALIDATE logical STALE {text} AGAIN {text}"), "1");
        c.configure("cache.gates", &format!("g* trip=50% window={text}, cooldown={text}"));
        let gate = &c.call("CACHE.GATES")[0];
        assert_eq!([gate.field("window").int(), gate.field("cooldown").int()], [millis; 2]);
    }
    c.expect("CACHE.SETNULL null P1M", "-ERR invalid ttl 'P1M'*months*");
    c.expect("CACHE.GETLOCK lock PT-5S", "-ERR invalid lock-ttl 'PT-5S'*negative");
}

#[test]
fn a_ttl_of_never_gives_no_expiry_and_replies_minus_one() {
    let server = Server::start();
    let mut c = server.client();
    for (write, answer) in [
        ("CACHE.SETJITTER k v never", "[hit v nil -1]"),
        ("CACHE.LOGICALSET k v NEVER 10% STALE 1m", "[hit v nil -1]"),
        ("CACHE.SETNULL k never", "[absent nil nil -1]"),
    ] {
        c.call("SET k old EX 100");
        c.expect(write, "-1");
        c.expect("PTTL k", "-1");
        c.expect("CACHE.GETLOCK k EARLY 1h WITHTTL", answer);
    }
}
