//! A bug in the module fails the one thing that it touched, and says so.

use std::fs;

use crate::support::{Client, Server};

/// A key of each native type, at `k`.
const NATIVE: [&str; 3] =
    ["CACHE.LOGICALSET k v 1h", "CACHE.BFRESERVE k 0.01 100", "CACHE.WBSET k dirty v"];

#[track_caller]
fn assert_fails(c: &mut Client, command: &str, running: &str, status: &str) {
    c.expect(command, "Background*started");
    c.wait_for_stat(running, 0);
    assert_eq!(c.info(status).unwrap(), "err");
}

#[test]
fn a_panic_while_saving_fails_the_save_and_leaves_the_last_file() {
    for write in NATIVE {
        let server = Server::with_failpoint("save", "");
        let mut c = server.client();
        c.all(["SET plain v", "SAVE", write]);
        let file = || fs::read(server.dir().join("dump.rdb")).unwrap();
        let last = file();
        assert_fails(&mut c, "BGSAVE", "rdb_bgsave_in_progress", "rdb_last_bgsave_status");
        c.expect("SAVE", "-ERR*");
        assert_eq!(file(), last);
        assert!(server.log().contains("panicked"));
    }
}

#[test]
fn a_panic_while_rewriting_fails_the_rewrite_and_leaves_an_aof_that_loads() {
    for (failpoint, preamble) in [("rewrite", "no"), ("save", "yes")] {
        for write in NATIVE {
            let config =
                format!("appendonly yes\nappendfsync always\naof-use-rdb-preamble {preamble}");
            let mut server = Server::with_failpoint(failpoint, &config);
            let mut c = server.client();
            let digest = c.all([write, "DEBUG DIGEST"]).remove(1);
            let status = "aof_last_bgrewrite_status";
            assert_fails(&mut c, "BGREWRITEAOF", "aof_rewrite_in_progress", status);
            server.kill();
            server.launch();
            assert_eq!(server.client().call("DEBUG DIGEST"), digest, "{write}");
        }
    }
}

#[test]
fn a_waiter_that_panics_gets_one_error_and_the_others_are_served() {
    let server = Server::with_failpoint("waiter", "");
    let mut c = server.client();
    for (wait, event, answer) in [
        ("CACHE.GETLOCK k 1h", "SET k v", "[hit v nil]"),
        ("CACHE.GETLOCK k 1h", "DEL k", "[miss nil <token>]"),
        ("CACHE.WBCLAIM q 1 1h", "CACHE.WBSET q d v", "[[d v *]]"),
    ] {
        c.expect("FLUSHALL", "OK");
        c.lock("CACHE.GETLOCK k 1h");
        let (mut doomed, waits) = (server.client(), c.stat("cache_waits"));
        doomed.send(&format!("{wait} WAIT 59m"));
        c.wait_for_stat("cache_waits", waits + 1);
        let mut next = server.park(&format!("{wait} WAIT 1h"));
        c.call(event);
        doomed.expect_reply("-ERR *");
        doomed.expect("PING", "PONG");
        next.expect_reply(answer);
        assert_eq!((c.stat("cache_waiters"), c.stat("blocked_clients")), (0, 0));
    }
}

#[test]
fn a_panic_after_half_a_reply_completes_that_reply_with_errors() {
    let server = Server::with_failpoint("reply", "");
    for mut c in [server.client(), server.resp3_client()] {
        c.expect("MSET a v b v", "OK");
        for (line, length) in [
            ("CACHE.GETLOCK a", 3),
            ("CACHE.GET a WITHTTL", 4),
            ("CACHE.MGET a b", 2),
            ("CACHE.MGETLOCK a b a", 3),
        ] {
            assert_eq!(c.expect(line, "[*-ERR *]").items().len(), length, "{line}");
            c.expect("PING", "PONG");
        }
        c.pipeline(["MULTI", "CACHE.GET a", "PING"].map(String::from));
        c.expect("EXEC", "[[hit -ERR * -ERR *] PONG]");
        c.expect("PING", "PONG");
    }
}
