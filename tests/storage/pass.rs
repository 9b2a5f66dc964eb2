//! A pass, and the tokens granted in it, in every copy of the data.

use crate::support::scenes::assert_in_step;
use crate::support::{Client, Server};

/// Opens a pass on `k`, which holds a stale value, and returns two of its tokens.
fn open_pass(c: &mut Client) -> [String; 2] {
    c.all(["SET k old", "CACHE.INVALIDATE k STALE 1h"]);
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.expect(&format!("CACHE.UNLOCK k {token} PASS 30m"), "1");
    let [extending, first, second] = [(); 3].map(|()| c.lock("CACHE.GETLOCK k 1h"));
    c.expect(&format!("CACHE.UNLOCK k {extending} PASS 1h"), "1");
    [first, second]
}

#[track_caller]
fn assert_the_pass_goes_on(c: &mut Client, [first, second]: &[String; 2]) {
    assert!(c.call("CACHE.INSPECT k").field("pass-ms").int() > 1_800_000);
    c.expect("CACHE.GET k", "[stale old nil]");
    (0..2).for_each(|_| _ = c.expect("CACHE.GETLOCK k", "[miss nil <token>]"));
    c.expect(&format!("CACHE.RENEW k {second} 1h"), "1");
    c.expect(&format!("CACHE.SETJITTER k row 1h 0 TOKEN {first}"), "3600000");
    c.expect("GET k", "row");
}

#[test]
fn a_pass_survives_a_restart_from_the_rdb_and_from_every_form_of_the_aof() {
    for (config, rewrite) in [
        ("appendonly no", false),
        ("appendonly yes", false),
        ("appendonly yes\naof-use-rdb-preamble yes", true),
        ("appendonly yes\naof-use-rdb-preamble no", true),
    ] {
        let mut server = Server::with(config);
        let tokens = open_pass(&mut server.client());
        let digest = server.client().call("DEBUG DIGEST");
        if rewrite {
            server.rewrite_aof();
        }
        server.restart();
        assert_eq!(server.client().call("DEBUG DIGEST"), digest, "{config}");
        assert_the_pass_goes_on(&mut server.client(), &tokens);
    }
}

#[test]
fn a_pass_survives_dump_and_copy() {
    let (source, target) = (Server::start(), Server::start());
    let (mut c, mut restored) = (source.client(), target.client());
    let tokens = open_pass(&mut c);
    let (payload, ttl) = (c.call("DUMP k"), c.call("PTTL k").to_string());
    let reply = restored.call_args([b"RESTORE", &b"k"[..], ttl.as_bytes(), payload.bytes()]);
    assert!(reply.matches("OK"), "{reply}");
    assert_the_pass_goes_on(&mut restored, &tokens);

    c.all(["COPY k k DB 1", "SELECT 1"]);
    assert_the_pass_goes_on(&mut c, &tokens);
}

#[test]
fn a_pass_reaches_old_and_new_replicas_and_goes_on_after_a_failover() {
    let primary = Server::start();
    let streamed = primary.replica();
    let mut c = primary.client();
    let tokens = open_pass(&mut c);
    let synchronised = primary.replica();
    assert_in_step(&primary, &streamed);
    assert_in_step(&primary, &synchronised);

    c.expect(&format!("FAILOVER TO 127.0.0.1 {}", streamed.port), "OK");
    let mut heir = streamed.client();
    heir.eventually("ROLE", "[master *");
    assert_the_pass_goes_on(&mut heir, &tokens);
    assert_in_step(&streamed, &primary);
}
