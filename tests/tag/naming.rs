//! Which tags a key carries, and what a write may name.

use super::wait_for_the_sweep;
use crate::support::scenes::assert_mistakes;
use crate::support::{Client, Reply, Server};

const WRITES: [&str; 3] =
    ["CACHE.SETJITTER k v 1h 0", "CACHE.LOGICALSET k v 1h 0", "CACHE.SETNULL k 1h 0"];

fn tags(c: &mut Client) -> Vec<String> {
    let entry = c.call("CACHE.INSPECT k");
    let mut tags: Vec<_> =
        entry.get("tags").into_iter().flat_map(Reply::items).map(Reply::text).collect();
    tags.sort();
    tags
}

#[test]
fn a_write_replaces_the_keys_tags() {
    let server = Server::start();
    let mut c = server.client();
    for write in WRITES {
        c.expect(&format!("{write} TAGS 3 a b a"), "3600000");
        assert_eq!(tags(&mut c), ["a", "b"]);
        c.expect(&format!("{write} tags 2 b c"), "3600000");
        assert_eq!(tags(&mut c), ["b", "c"]);
        c.expect("CACHE.INVALIDATETAG a", "OK");
        wait_for_the_sweep(&mut c);
        assert_eq!(tags(&mut c), ["b", "c"]);
        for untagged in [write, &format!("{write} TAGS 0"), "SET k v"] {
            c.all([&format!("{write} TAGS 1 b"), untagged, "CACHE.INVALIDATETAG b"]);
            wait_for_the_sweep(&mut c);
            assert!(tags(&mut c).is_empty(), "{untagged}");
            assert!(!c.call("CACHE.GET k").matches("[miss *"), "{untagged}");
        }
    }
}

#[test]
fn a_refused_write_and_a_lock_leave_the_tags_alone() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h VERSION 2 TAGS 1 a");
    for refusal in ["NX", "TOKEN 0", "VERSION 1"] {
        c.expect(&format!("CACHE.SETJITTER k w 1h TAGS 1 b {refusal}"), "nil");
    }
    let token = c.lock("CACHE.GETLOCK k EARLY 2h");
    c.expect(&format!("CACHE.UNLOCK k {token}"), "1");
    assert_eq!(tags(&mut c), ["a"]);
    assert_eq!(c.stat("cache_tags"), 1);
}

#[test]
fn only_a_value_with_tags_is_an_entry() {
    let server = Server::with("cache.plain-get no");
    let mut c = server.client();
    c.all(["CACHE.SETJITTER plain v 1h TAGS 0", "CACHE.SETJITTER k v 1h TAGS 1 t"]);
    c.expect("GET plain", "v");
    c.expect("GET k", "-WRONGTYPE *");
    c.configure("cache.plain-get", "yes");
    c.expect("GET k", "v");
    c.expect("CACHE.INVALIDATETAG t STALE 1h", "OK");
    c.expect("GET k", "nil");
}

#[test]
fn a_tag_is_any_bytes_and_has_nothing_to_do_with_the_key_of_its_name() {
    let server = Server::start();
    let mut c = server.client();
    c.call("LPUSH list x");
    for tag in [&b"NX"[..], b"TOKEN", b"list", b"a b\r\n\0\xff", &[b'x'; 512]] {
        let write = [b"CACHE.SETJITTER", &b"k"[..], b"v", b"1h", b"TAGS", b"1", tag, b"NX"];
        assert!(c.call_args(write).int() > 0);
        assert_eq!(c.call("CACHE.INSPECT k").field("tags")[0].bytes(), tag);
        assert!(c.call_args([b"CACHE.INVALIDATETAG", tag]).matches("OK"));
        c.expect("CACHE.GET k", "[miss nil nil]");
    }
    c.expect("LLEN list", "1");
}

#[test]
fn any_one_of_a_thousand_tags_invalidates() {
    let server = Server::start();
    let mut c = server.client();
    let names: String = (0..1000).map(|n| format!(" t{n}")).collect();
    for tag in ["t0", "t500", "t999"] {
        c.expect(&format!("CACHE.SETJITTER k v 1h 0 TAGS 1000{names}"), "3600000");
        assert_eq!(tags(&mut c).len(), 1000);
        c.expect(&format!("CACHE.INVALIDATETAG {tag}"), "OK");
        c.expect("CACHE.GET k", "[miss nil nil]");
    }
    let too_many = format!("TAGS 1001 more{names}");
    assert_mistakes(&mut c, WRITES[0], &[(&too_many, "TAGS*'1001'*1*000")]);
}

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
    let long = "x".repeat(513);
    for write in WRITES {
        let mistakes = [
            ("TAGS", "TAGS count needs"),
            ("TAGS a b", "TAGS*'a'"),
            ("TAGS -1", "TAGS*'-1'"),
            ("TAGS 99999999999999999999 a", "TAGS*'99999999999999999999'"),
            ("TAGS 3 a b", "TAGS"),
            ("TAGS 1 a b", "unexpected argument 'b'"),
            ("TAGS 1 a TAGS 1 b", "TAGS is given twice"),
            (&format!("TAGS 2 a {long}"), "tag*512"),
        ];
        assert_mistakes(&mut c, write, &mistakes);
    }
    let mistakes = [
        ("", "wrong number of arguments"),
        (&long, "tag*512"),
        ("t other", "'other': expected STALE or AGAIN"),
        ("t VERSION 1", "'VERSION'"),
        ("t STALE", "STALE needs a value"),
        ("t STALE long", "invalid STALE 'long'"),
        ("t AGAIN 0", "invalid AGAIN '0'"),
        ("t AGAIN 500", "AGAIN '500' is ambiguous"),
        ("t AGAIN 2h", "invalid AGAIN '2h'*1 hour"),
    ];
    assert_mistakes(&mut c, "CACHE.INVALIDATETAG", &mistakes);
    assert!(c.call_args(["CACHE.INVALIDATETAG", ""]).matches("-ERR *tag*"));
    assert!(c.call_args(["CACHE.SETNULL", "k", "TAGS", "1", ""]).matches("-ERR *tag*"));
    c.expect("CACHE.GET k", "[hit v nil]");
    assert_eq!((c.stat("cache_tags"), c.stat("cache_tag_invalidations")), (1, 0));
}

#[test]
fn key_patterns_decide_who_may_invalidate_a_tag_and_not_which_keys_it_reaches() {
    let server = Server::start();
    let (mut c, mut user) = (server.client(), server.client());
    c.all(["CACHE.SETJITTER page v 1h TAGS 3 mine:1 read:1 theirs:1"]);
    c.expect("ACL SETUSER u on >password +@all ~mine:* %R~read:*", "OK");
    user.expect("AUTH u password", "OK");
    user.expect("CACHE.INVALIDATETAG theirs:1", "-NOPERM *");
    user.expect("CACHE.INVALIDATETAG read:1", "-NOPERM *");
    c.expect("CACHE.GET page", "[hit v nil]");
    user.expect("CACHE.SETJITTER mine:page v 1h 0 TAGS 1 theirs:1", "3600000");
    user.expect("CACHE.INVALIDATETAG mine:1", "OK");
    c.expect("CACHE.GET page", "[miss nil nil]");
}
