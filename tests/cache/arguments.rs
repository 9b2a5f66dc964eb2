//! Bad input gets an error that names its cause, and changes nothing.

use crate::support::Server;

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.call("SET k v");
    let before = c.call("DEBUG DIGEST");
    let mistakes = [
        ("CACHE.GETLOCK", "wrong number of arguments"),
        ("CACHE.GETLOCK new 3000", "lock-ttl '3000' is ambiguous*seconds*3000ms or 3000s"),
        ("CACHE.GETLOCK new 0", "invalid lock-ttl '0'"),
        ("CACHE.GETLOCK new -1", "invalid lock-ttl '-1'"),
        ("CACHE.GETLOCK new 2h", "invalid lock-ttl '2h'*1 hour"),
        ("CACHE.GETLOCK new soon", "'soon': expected lock-ttl*WAIT or EARLY or WITHTTL"),
        ("CACHE.GETLOCK new WAIT", "WAIT needs a value"),
        ("CACHE.GETLOCK new WAIT 500", "WAIT '500' is ambiguous"),
        ("CACHE.GETLOCK new WAIT 1 wait 2", "WAIT is given twice"),
        ("CACHE.GETLOCK new WITHTTL 5", "unexpected argument '5'"),
        ("CACHE.LOGICALGET new EARLY 0", "invalid EARLY '0'"),
        ("CACHE.LOGICALGET new LOGICAL", "unexpected argument 'LOGICAL'"),
        ("CACHE.GET k WAIT 1", "'WAIT': expected WITHTTL"),
        ("CACHE.SETJITTER k x EX 60", "invalid ttl 'EX'"),
        ("CACHE.SETJITTER k x 0", "invalid ttl '0'"),
        ("CACHE.SETJITTER k x 9223372036854775807", "invalid ttl*10 years"),
        ("CACHE.SETJITTER k x 60 0.1", "jitter '0.1' is ambiguous"),
        ("CACHE.SETJITTER k x 60 -5%", "invalid jitter '-5%'*percentage"),
        ("CACHE.SETJITTER k x 60 STALE 5", "unexpected argument 'STALE'"),
        ("CACHE.SETJITTER k x 60 TOKEN", "TOKEN needs a value"),
        ("CACHE.SETJITTER k x 60 NX TOKEN t", "TOKEN and NX"),
        ("CACHE.LOGICALSET k x 60 STALE long", "invalid STALE 'long'"),
        ("CACHE.SETNULL k 1,5", "invalid ttl '1,5'"),
        ("CACHE.RENEW k t 1 2", "unexpected argument '2'"),
        ("CACHE.UNLOCK k t 5", "'5': expected FAILED"),
        ("CACHE.UNLOCK k t FAILED 1000", "backoff '1000' is ambiguous"),
        ("CACHE.INVALIDATE k other", "'other': expected STALE or AGAIN"),
        ("CACHE.INVALIDATE k AGAIN 0", "invalid AGAIN '0'"),
        ("CACHE.INVALIDATE k AGAIN 500", "AGAIN '500' is ambiguous"),
        ("CACHE.WBSET k k x", "different keys"),
        ("CACHE.WBINCRBY q n 1.5", "invalid increment '1.5'"),
        ("CACHE.WBCLAIM q 0", "invalid count '0'"),
        ("CACHE.WBACK q 60 a 1 b", "each key needs a sequence"),
        ("CACHE.WBACK q 60 a x", "invalid sequence 'x'"),
        ("CACHE.WBACK q a 1 2", "invalid ttl 'a'"),
    ];
    for (line, message) in mistakes {
        c.expect(line, &format!("-ERR *{message}*"));
    }
    assert_eq!(c.call("DEBUG DIGEST"), before);
    assert_eq!(c.stat("cache_repeats_pending"), 0);
}

#[test]
fn keywords_ignore_case_and_order() {
    let server = Server::start();
    let mut c = server.client();
    c.expect("cache.getlock k 250MS withttl Early 1 wait 1s", "[miss nil <token> 250]");
    assert_eq!(
        c.call_args(["CACHE.LOGICALSET", "n", "TOKEN", " 1.5 m", "0 %", "nx", "stale", "5\r"])
            .int(),
        90_000
    );
}

#[test]
fn a_users_bytes_in_an_error_are_escaped_and_cut_short() {
    let server = Server::start();
    let mut c = server.client();
    let hostile = [&b"1\r\n+OK\0%s\xff"[..], &[b'x'; 1_000_000]].concat();
    let error = c.call_args([&b"CACHE.GETLOCK"[..], b"k", &hostile]).to_string();
    assert!(error.contains(r"'1\r\n+OK\x00%s\xffxxx") && error.len() < 300, "{error}");
    c.expect("PING", "PONG");
}

#[test]
fn a_foreign_key_gives_wrongtype_from_every_command() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["LPUSH list x", "CACHE.WBSET queue dirty v"]);
    let before = c.call("DEBUG DIGEST");
    let commands = [
        "GETLOCK *",
        "LOGICALGET *",
        "GET *",
        "VALUE *",
        "SETJITTER * v 1",
        "SETJITTER * v 1 NX",
        "LOGICALSET * v 1",
        "SETNULL * TOKEN t",
        "RENEW * t",
        "UNLOCK * t",
        "INVALIDATE *",
        "INVALIDATE * STALE 1 AGAIN 1",
        "WBSET q * v",
        "WBINCRBY q * 1",
    ];
    for command in commands {
        for key in ["list", "queue"] {
            c.expect(&format!("CACHE.{}", command.replace('*', key)), "-WRONGTYPE *");
        }
    }
    for command in [
        "INSPECT list",
        "WBSET list k v",
        "WBINCRBY list dirty 1",
        "WBCLAIM list 1",
        "WBACK list 1 k 1",
    ] {
        c.expect(&format!("CACHE.{command}"), "-WRONGTYPE *");
    }
    assert_eq!(c.call("DEBUG DIGEST"), before);
}
