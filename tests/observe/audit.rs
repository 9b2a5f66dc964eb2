//! The audit: hits that are loaded again and compared.

use crate::support::scenes::{assert_in_step, let_pass};
use crate::support::{Client, Server, wait_until};

const OFTEN: &str = "cache.audit \"product:* rate=1000000\"";

/// Reads as a library does until it is given an audit, and returns the token.
fn audit(c: &mut Client, key: &str) -> String {
    c.eventually(&format!("CACHE.FRESH {key}"), "nil");
    c.eventually(&format!("CACHE.GETLOCK {key} 1h"), "[miss nil <token>]")[2].text()
}

fn audit_as(c: &mut Client, key: &str, row: &str) {
    let token = audit(c, key);
    c.all([&format!("CACHE.SETJITTER {key} {row} 1h TOKEN {token}")]);
}

/// Suspects are judged in order, so all earlier ones have been when this one is a mismatch.
fn mismatches(c: &mut Client) -> Vec<String> {
    c.all(["SET product:last old EX 3600"]);
    audit_as(c, "product:last", "new");
    c.eventually("CACHE.AUDIT 1", "[[key product:last db 0 ago-ms *]]");
    c.call("CACHE.AUDIT 100").items()[1..].iter().rev().map(|it| it.field("key").text()).collect()
}

#[test]
fn a_row_that_nobody_invalidated_is_named_and_mended_while_the_others_keep_their_hits() {
    let server = Server::with(OFTEN);
    let (replica, mut c) = (server.replica(), server.client());
    c.all([
        "SET product:1 secret-old EX 3600",
        "SET product:2 same EX 3600",
        "SET user:1 v EX 3600",
    ]);
    let token = audit(&mut c, "product:1");
    c.expect("CACHE.FRESH product:1", "secret-old");
    c.expect("CACHE.GETLOCK product:1", "[hit secret-old nil]");
    c.all([&format!("CACHE.SETJITTER product:1 secret-new 1h TOKEN {token}")]);
    audit_as(&mut c, "product:2", "same");
    c.expect("CACHE.FRESH user:1", "v");
    c.expect("CACHE.VALUE product:1", "secret-new");
    assert_eq!(mismatches(&mut c), ["product:1"]);
    c.expect("CACHE.STATS", "[[family product * audited 3 mismatched 2 *] *]");
    let page = c.call("CACHE.DOCTOR").text();
    assert!(page.contains("In the family 'product', 2 of 3 audited rows differed"), "{page}");
    assert!(!page.contains("secret"));
    assert_in_step(&server, &replica);
    replica.client().expect("CACHE.FRESH product:1", "secret-new");
    c.all(["CACHE.STATS RESET"]);
    c.expect("CACHE.AUDIT", "[]");
}

#[test]
fn a_row_that_has_come_or_gone_is_a_mismatch() {
    let server = Server::with(OFTEN);
    let (replica, mut c) = (server.replica(), server.client());
    c.all(["CACHE.SETNULL product:came 1h", "CACHE.SETNULL product:never 1h"]);
    c.all(["SET product:went v EX 3600", "SET product:dropped v EX 3600"]);
    for (key, end) in [
        ("came", "CACHE.SETJITTER @ row 1h TOKEN #"),
        ("never", "CACHE.SETNULL @ 1h TOKEN #"),
        ("went", "CACHE.SETNULL @ 1h TOKEN #"),
        ("dropped", "CACHE.UNLOCK @ # PASS DROP"),
    ] {
        let key = format!("product:{key}");
        let before = c.call(&format!("CACHE.GET {key}"));
        let token = audit(&mut c, &key);
        assert_eq!(c.call(&format!("CACHE.GETLOCK {key}")), before);
        assert_in_step(&server, &replica);
        c.all([&end.replace('@', &key).replace('#', &token)]);
    }
    assert_eq!(mismatches(&mut c), ["product:came", "product:went", "product:dropped"]);
}

#[test]
fn a_writer_has_a_second_to_invalidate() {
    let server = Server::with(OFTEN);
    let mut c = server.client();
    let changes = [
        "CACHE.INVALIDATE @",
        "DEL @",
        "CACHE.SETJITTER @ new 1h",
        "CACHE.INVALIDATETAG old-@",
        "CACHE.INVALIDATETAG new-@ STALE 60",
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let key = format!("product:{number}");
        c.all([&format!("CACHE.SETJITTER {key} old 1h TAGS 1 old-{key}")]);
        let fill = format!("CACHE.SETJITTER @ new 1h TOKEN {} TAGS 1 new-@", audit(&mut c, &key));
        c.pipeline([fill.as_str(), change].map(|line| line.replace('@', &key)));
    }
    assert_eq!(mismatches(&mut c), [""; 0]);
    assert_eq!(c.stat("cache_audited"), 6);
}

#[test]
fn a_caller_whose_view_is_older_than_the_cached_row_is_not_audited() {
    let server = Server::with(OFTEN);
    let mut c = server.client();
    c.all(["CACHE.SETJITTER product:1 new 1h"]);
    c.eventually("CACHE.FRESH product:1", "nil");
    c.expect("CACHE.GETLOCK product:1 LAG 1h", "[hit new nil]");
    c.eventually("CACHE.GETLOCK product:1 LAG 1ms", "[miss nil <token>]");
}

#[test]
fn it_keeps_to_its_rate_and_a_batch_is_audited_too() {
    let server = Server::with("cache.audit \"product:* rate=2\"");
    let mut c = server.client();
    c.all(["SET product:1 v EX 3600"]);
    let began = std::time::Instant::now();
    c.eventually("CACHE.MFRESH product:1", "[nil]");
    let replies = c.pipeline((0..5000).map(|_| "CACHE.FRESH product:1".into()));
    let withheld = replies.iter().filter(|reply| reply.matches("nil")).count() as u64;
    assert!(withheld <= 3 + 2 * began.elapsed().as_secs(), "{withheld}");
    c.eventually("CACHE.MGETLOCK product:1", "[[miss nil <token>]]");
}

#[test]
fn a_hit_stays_a_hit_where_its_load_could_not_begin_or_must_not() {
    let server = Server::with(&format!("{OFTEN}\ncache.write-behind-volatile yes"));
    let mut c = server.client();
    c.all(["SET product:1 v EX 3600", "CACHE.WBSET queue product:dirty 7"]);
    c.eventually("CACHE.FRESH product:1", "nil");
    let_pass(&mut c, 1100);
    c.expect("CACHE.FRESH product:dirty", "7");
    c.expect("CACHE.GETLOCK product:dirty", "[hit 7 nil]");

    c.configure("cache.gates", "product:* concurrency=1");
    c.lock("CACHE.GETLOCK product:2 1h");
    c.expect("CACHE.GETLOCK product:1", "[hit v nil]");

    c.all(["CLIENT PAUSE 600000 WRITE"]);
    c.expect("CACHE.FRESH product:1", "v");
    c.all(["CLIENT UNPAUSE"]);
    c.configure("min-replicas-to-write", "1");
    c.eventually("CACHE.FRESH product:1", "v");
}

#[test]
fn a_value_with_no_expiry_is_audited_while_no_key_is_dirty() {
    let server = Server::with(OFTEN);
    let mut c = server.client();
    c.all(["CACHE.SETJITTER product:1 old never"]);
    audit_as(&mut c, "product:1", "new");
    wait_until("it is a mismatch", || c.stat("cache_mismatched") == 1);
    c.configure("cache.audit", "");
    c.all(["SET product:2 v EX 3600"]);
    c.expect("CACHE.GETLOCK product:2", "[hit v nil]");
}
