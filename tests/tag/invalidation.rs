//! What a key reads as once one of its tags has been invalidated.

use super::{hold_the_sweep, wait_for_the_sweep};
use crate::support::scenes::{assert_in_step, atomically, let_pass};
use crate::support::{Reply, Server};

/// Ways to leave the key `@` with the tag `@`. `$` is the latest token.
const STATES: &[&str] = &[
    "CACHE.SETJITTER @ 1 1h TAGS 1 @",
    "CACHE.LOGICALSET @ 1 1h TAGS 2 shared @",
    "CACHE.SETNULL @ 1h TAGS 1 @",
    "CACHE.SETJITTER @ 1 1h TAGS 1 @ VERSION 5",
    "CACHE.SETNULL @ 1h TAGS 1 @ VERSION 5",
    "CACHE.LOGICALSET @ 1 1h TAGS 1 @; CACHE.INVALIDATE @ STALE 1h",
    "CACHE.SETJITTER @ 1 1h TAGS 1 @; CACHE.GETLOCK @ 1h EARLY 2h",
    "CACHE.SETJITTER @ 1 1h TAGS 1 @; CACHE.GETLOCK @ 1h EARLY 2h; CACHE.UNLOCK @ $",
    "CACHE.SETJITTER @ 1 1h TAGS 1 @; CACHE.GETLOCK @ 1h EARLY 2h; CACHE.UNLOCK @ $ FAILED 1h",
];
const PROBES: &[&str] = &[
    "CACHE.GET @ WITHVERSION",
    "CACHE.MGET @",
    "CACHE.VALUE @",
    "CACHE.FRESH @",
    "CACHE.MFRESH @",
    "CACHE.GETLOCK @ 1h WITHVERSION",
    "CACHE.LOGICALGET @ 1h",
    "CACHE.BLOOMGET @ filter item 1h",
    "CACHE.MGETLOCK @",
    "CACHE.RENEW @ $ 1h",
    "CACHE.UNLOCK @ $",
    "CACHE.SETJITTER @ 2 1m 0 TOKEN $",
    "CACHE.SETJITTER @ 2 1m 0 NX",
    "CACHE.SETJITTER @ 2 1m 0 VERSION 4",
    "CACHE.INVALIDATE @ STALE 1h",
    "CACHE.WBINCRBY queue @ 1",
];

fn without_tokens(reply: &Reply) -> Reply {
    match reply {
        Reply::Array(items) => Reply::Array(items.iter().map(without_tokens).collect()),
        token if token.matches("<token>") => Reply::Bytes("token".into()),
        other => other.clone(),
    }
}

#[test]
fn a_key_in_any_state_answers_as_after_cache_invalidate_before_and_after_the_sweep() {
    let primary = Server::with("cache.version-hold-ms 3600000\ncache.lock-ttl-ms 3600000");
    let replica = primary.replica();
    let (mut c, mut keys) = (primary.client(), 0..);
    let mut play = |state: &str, invalidate: &str, swept: bool, probe: &str| {
        let (key, mut token) = (format!("k{}", keys.next().unwrap()), "0".to_owned());
        for step in state.split("; ") {
            let reply = c.call(&step.replace('@', &key).replace('$', &token));
            if reply.matches("[* <token>]") {
                token = reply[2].text();
            }
        }
        let lines = [invalidate, probe, "CACHE.GET @ WITHVERSION"];
        let [invalidate, probe, read] = lines.map(|l| l.replace('@', &key).replace('$', &token));
        let replies = if swept {
            c.all([&invalidate]);
            wait_for_the_sweep(&mut c);
            c.all([&probe, &read])
        } else {
            c.all(["MULTI", &invalidate, &probe, &read, "EXEC"])[4].items()[1..].to_vec()
        };
        without_tokens(&Reply::Array(replies)).to_string()
    };
    for state in STATES {
        for options in ["", "STALE 1h"] {
            for probe in PROBES {
                let expected = play(state, &format!("CACHE.INVALIDATE @ {options}"), false, probe);
                for swept in [false, true] {
                    let got =
                        play(state, &format!("CACHE.INVALIDATETAG @ {options}"), swept, probe);
                    assert_eq!(got, expected, "{state}; {options}; swept {swept}; {probe}");
                }
            }
        }
    }
    assert_in_step(&primary, &replica);
}

#[test]
fn it_reaches_every_database_and_no_other_key() {
    let server = Server::start();
    let mut c = server.client();
    for db in ["SELECT 3", "SELECT 0"] {
        c.all([db, "CACHE.SETJITTER a v 1h TAGS 2 t u", "CACHE.SETJITTER b v 1h TAGS 2 T tt"]);
    }
    c.expect("CACHE.INVALIDATETAG t", "OK");
    c.expect("CACHE.INVALIDATETAG unknown", "OK");
    for db in ["SELECT 3", "SELECT 0"] {
        c.call(db);
        c.expect("CACHE.MGET a b", "[[miss nil nil] [hit v nil]]");
        c.eventually("KEYS *", "[b]");
    }
    assert_eq!((c.stat("cache_tag_invalidations"), c.stat("cache_tag_swept")), (2, 2));
}

#[test]
fn a_write_just_after_it_is_fresh_and_survives_the_sweep() {
    let server = Server::start();
    let mut c = server.client();
    let [first, second] = ["a", "b"].map(|key| format!("CACHE.SETJITTER {key} v 1h TAGS 1 t"));
    atomically(&mut c, [&first, &second, "CACHE.INVALIDATETAG t", &first]);
    c.eventually("KEYS *", "[a]");
    c.expect("CACHE.GET a", "[hit v nil]");
    c.call("CACHE.INVALIDATETAG t");
    c.eventually("KEYS *", "[]");
}

#[test]
fn a_lock_taken_before_the_sweep_survives_it() {
    let server = Server::start();
    let mut c = server.client();
    for invalidate in ["CACHE.INVALIDATETAG t", "CACHE.INVALIDATETAG t STALE 1h"] {
        c.call("CACHE.SETJITTER k old 1h TAGS 1 t");
        let token = &atomically(&mut c, [invalidate, "CACHE.GETLOCK k 1h"])[1][2];
        wait_for_the_sweep(&mut c);
        c.expect(&format!("CACHE.SETJITTER k new 1h 0 TOKEN {token} TAGS 1 t"), "3600000");
    }
}

#[test]
fn of_several_invalidations_before_the_sweep_the_strictest_counts() {
    let server = Server::start();
    let mut c = server.client();
    for (first, second, answer) in [
        ("t", "t STALE 1h", "miss nil"),
        ("t STALE 1h", "t", "miss nil"),
        ("t STALE 1h", "u", "miss nil"),
        ("t STALE 1ms", "t STALE 1h", "miss nil"),
        ("t STALE 10m", "t STALE 1h", "stale v"),
        ("t STALE 1h", "u STALE 10m", "stale v"),
    ] {
        c.call("CACHE.LOGICALSET k v 1d TAGS 2 t u");
        let [first, second] = [first, second].map(|words| format!("CACHE.INVALIDATETAG {words}"));
        hold_the_sweep(&mut c, [&first, &second]);
        let_pass(&mut c, 2);
        for step in ["PING", "CLIENT UNPAUSE"] {
            c.call(step);
            let read = c.expect("CACHE.GET k WITHTTL", &format!("[{answer} nil *]"));
            assert!(read[3].int() <= 600_000, "{first}, {second}: {read}");
        }
        wait_for_the_sweep(&mut c);
    }
}

#[test]
fn a_value_written_between_two_invalidations_feels_only_the_second() {
    let server = Server::start();
    let mut c = server.client();
    let [a, b] = ["a", "b"].map(|key| format!("CACHE.SETJITTER {key} v 1h TAGS 1 t"));
    hold_the_sweep(&mut c, [&a, "CACHE.INVALIDATETAG t", &b, "CACHE.INVALIDATETAG t STALE 1h"]);
    c.expect("CACHE.MGET a b", "[[miss nil nil] [stale v nil]]");
}

#[test]
fn a_stale_value_still_carries_its_tags() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.SETJITTER k v 1h TAGS 2 t u", "CACHE.INVALIDATETAG t STALE 1h"]);
    wait_for_the_sweep(&mut c);
    c.expect("CACHE.GET k", "[stale v nil]");
    c.call("CACHE.INVALIDATETAG t");
    c.expect("CACHE.GET k", "[miss nil nil]");
    c.eventually("DBSIZE", "0");
}

#[test]
fn it_follows_a_key_to_another_name_or_database() {
    let server = Server::start();
    let mut c = server.client();
    // The move, and where the value is afterwards.
    for (moving, db, key) in [
        ("RENAME k renamed", 0, "renamed"),
        ("COPY k copy", 0, "copy"),
        ("COPY k copy DB 1", 1, "copy"),
        ("MOVE k 1", 1, "k"),
        ("SWAPDB 0 1", 1, "k"),
    ] {
        let invalidate = "CACHE.INVALIDATETAG t";
        for (steps, answer) in [
            ([moving, "PING"], "[hit v nil]"),
            ([moving, invalidate], "[miss nil nil]"),
            ([invalidate, moving], "[miss nil nil]"),
        ] {
            c.all(["FLUSHALL", "SELECT 0", "CACHE.SETJITTER k v 1h TAGS 1 t"]);
            atomically(&mut c, steps);
            wait_for_the_sweep(&mut c);
            c.call(&format!("SELECT {db}"));
            c.expect(&format!("CACHE.GET {key}"), answer);
        }
    }
}

#[test]
fn the_sweep_spares_what_has_taken_a_tagged_keys_name() {
    let server = Server::start();
    let mut c = server.client();
    c.pipeline(["a", "b", "c"].map(|key| format!("CACHE.SETJITTER {key} v 1h TAGS 1 t")));
    c.all(["RENAME a x", "RENAME b y", "RENAME c z"]);
    c.all(["SET a v", "LPUSH b v", "CACHE.SETJITTER c v 1h TAGS 1 u", "CACHE.INVALIDATETAG t"]);
    wait_for_the_sweep(&mut c);
    c.expect("CACHE.MGET a c", "[[hit v nil] [hit v nil]]");
    c.expect("LLEN b", "1");
}

#[test]
fn it_works_when_memory_is_full_and_gives_memory_back() {
    let server = Server::with("maxmemory-policy noeviction");
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
    let token = c.lock("CACHE.GETLOCK page 1h");
    c.configure("maxmemory", "1");
    c.expect("CACHE.INVALIDATETAG t", "OK");
    c.expect("CACHE.INVALIDATETAG unknown", "OK");
    c.expect("CACHE.GET k", "[miss nil nil]");
    c.eventually("EXISTS k", "0");
    c.configure("maxmemory", "0");
    c.expect(&format!("CACHE.SETJITTER page v 1h TOKEN {token} TAGS 1 unknown"), "nil");
}

#[test]
fn it_works_in_a_script_and_not_on_a_replica() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = primary.client();
    c.call("CACHE.SETJITTER k v 1h TAGS 1 t");
    replica.client().expect("CACHE.INVALIDATETAG t", "-READONLY *");
    let script = "return {redis.call('CACHE.INVALIDATETAG', 't'), redis.call('CACHE.GET', 'k')[1]}";
    assert!(c.call_args(["EVAL", script, "2", "t", "k"]).matches("[OK miss]"));
}
