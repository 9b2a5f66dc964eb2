//! What raises a key's floor, what it refuses, and what removes it.

use crate::support::Server;
use crate::support::scenes::assert_mistakes;

const WRITES: [&str; 3] =
    ["CACHE.SETJITTER k v 1h 0", "CACHE.LOGICALSET k v 1h 0", "CACHE.SETNULL k 1h 0"];

#[test]
fn the_slower_of_two_writers_cannot_store_the_older_row() {
    let server = Server::start();
    let mut c = server.client();
    for first in WRITES {
        for second in WRITES {
            c.call("DEL k");
            c.expect(&format!("{first} VERSION 10"), "3600000");
            let before = c.call("DEBUG DIGEST");
            c.expect(&format!("{second} VERSION 9"), "nil");
            assert_eq!(c.call("DEBUG DIGEST"), before);
            c.expect(&format!("{second} VERSION 10"), "3600000");
            c.expect(&format!("{second} VERSION 11"), "3600000");
            c.expect(&format!("{first} VERSION 10"), "nil");
            c.expect("CACHE.GET k WITHVERSION", "[* nil 11]");
        }
    }
}

#[test]
fn a_refused_write_is_not_replicated_and_aborts_no_watch() {
    let server = Server::start();
    let (mut c, mut watcher) = (server.client(), server.client());
    c.call("CACHE.SETJITTER k v 1h VERSION 2");
    watcher.all(["WATCH k", "MULTI", "PING"]);
    let changes = c.stat("rdb_changes_since_last_save");
    c.expect("CACHE.SETJITTER k old 1h VERSION 1", "nil");
    assert_eq!(c.stat("rdb_changes_since_last_save"), changes);
    watcher.expect("EXEC", "[PONG]");
}

#[test]
fn a_row_from_a_lagging_replica_is_refused_and_the_next_caller_loads() {
    let server = Server::start();
    let mut c = server.client();
    for invalidate in ["VERSION 8 HOLD 1h", "VERSION 8 HOLD 1h STALE 1h"] {
        for write in WRITES {
            c.call("SET k older");
            c.expect(&format!("CACHE.INVALIDATE k {invalidate}"), "1");
            let lagging = c.expect("CACHE.GETLOCK k 1h WITHVERSION", "[miss nil <token> 8]");
            c.expect(&format!("{write} VERSION 7 TOKEN {}", lagging[2]), "nil");
            // The round has closed, so its token is of no use with a better row either.
            c.expect(&format!("{write} VERSION 8 TOKEN {}", lagging[2]), "nil");
            let token = c.lock("CACHE.GETLOCK k 1h");
            c.expect(&format!("{write} VERSION 8 TOKEN {token}"), "3600000");
        }
    }
}

#[test]
fn a_version_excuses_no_bad_token_and_a_bad_token_disturbs_no_round() {
    let server = Server::start();
    let mut c = server.client();
    let voided = c.lock("CACHE.GETLOCK k 1h");
    c.call("CACHE.INVALIDATE k VERSION 5 HOLD 1h");
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.expect(&format!("CACHE.SETJITTER k v 1h VERSION 4 TOKEN {voided}"), "nil");
    c.expect(&format!("CACHE.SETJITTER k v 1h VERSION 9 TOKEN {voided}"), "nil");
    c.expect("CACHE.SETJITTER k v 1h VERSION 4", "nil");
    c.expect("CACHE.GETLOCK k WITHVERSION", "[busy nil nil 5]");

    c.call("CACHE.INVALIDATE k STALE 1h");
    c.expect(&format!("CACHE.SETJITTER k v 1h VERSION 5 TOKEN {token}"), "0");
    c.expect("CACHE.GET k WITHVERSION", "[stale v nil 5]");
    c.expect("CACHE.SETJITTER k w 1h VERSION 6 NX", "nil");
}

#[test]
fn an_outdated_fill_below_the_floor_is_not_stored_even_as_stale() {
    let server = Server::start();
    let mut c = server.client();
    let token = c.lock("CACHE.GETLOCK k 1h");
    c.call("CACHE.INVALIDATE k STALE 1h VERSION 5 HOLD 1h");
    c.expect(&format!("CACHE.SETJITTER k old 1h VERSION 4 TOKEN {token}"), "nil");
    c.expect("CACHE.LOGICALGET k", "[miss nil <token>]");
}

#[test]
fn an_invalidation_below_the_floor_still_invalidates_and_lowers_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h VERSION 9");
    c.expect("CACHE.INVALIDATE k VERSION 3 HOLD 1h", "1");
    c.expect("CACHE.GET k WITHVERSION", "[miss nil nil 9]");
}

#[test]
fn a_deleted_row_stays_deleted_and_a_loader_can_vouch_for_its_absence() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.SETJITTER k row 1h VERSION 3", "CACHE.INVALIDATE k VERSION 4 HOLD 1m"]);
    c.expect("CACHE.SETJITTER k row 1h VERSION 3", "nil");
    let miss = c.call("CACHE.GETLOCK k WITHVERSION");
    c.expect(&format!("CACHE.SETNULL k 1h 0 TOKEN {} VERSION {}", miss[2], miss[3]), "3600000");
    c.expect("CACHE.GETLOCK k WITHVERSION", "[absent nil nil 4]");
}

#[test]
fn withversion_appends_a_string_after_the_ttl_on_every_read() {
    let server = Server::start();
    for mut c in [server.client(), server.resp3_client()] {
        for version in ["0", "9223372036854775807"] {
            c.all(["DEL k", "SET plain v", &format!("CACHE.SETJITTER k v 1h VERSION {version}")]);
            for read in ["GETLOCK @", "LOGICALGET @", "BLOOMGET @ filter item", "GET @"] {
                let read = |key, options| format!("CACHE.{} {options}", read.replace('@', key));
                c.expect(&read("k", ""), "[hit v nil]");
                c.expect(&read("k", "WITHVERSION"), &format!("[hit v nil {version}]"));
                let both = c.call(&read("k", "withversion WITHTTL"));
                assert!(both[3].int() > 0 && both[4].text() == version, "{both}");
                c.expect(&read("plain", "WITHVERSION WITHTTL"), "[hit v nil -1 nil]");
            }
            assert_eq!(c.call("CACHE.INSPECT k").field("floor").text(), version);
        }
        assert_eq!(c.call("CACHE.INSPECT plain").get("floor"), None);
        c.expect("CACHE.GET missing WITHVERSION", "[miss nil nil nil]");
    }
}

#[test]
fn a_versioned_value_is_an_entry_that_locks_leave_as_it_is() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.SETJITTER k v 1h VERSION 5");
    for ending in ["", "FAILED 0", "PASS 0"] {
        let token = c.lock("CACHE.GETLOCK k EARLY 2h");
        c.expect(&format!("CACHE.RENEW k {token} 1h"), "1");
        c.expect(&format!("CACHE.UNLOCK k {token} {ending}"), "1");
        c.expect("CACHE.GET k WITHVERSION", "[hit v nil 5]");
    }
    c.expect("TYPE k", "cache-ent");
    c.expect("CACHE.FRESH k", "v");
}

#[test]
fn outside_a_hold_the_floor_ends_with_the_values_freshness_or_an_unversioned_write() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.LOGICALSET k v 1ms 0 VERSION 5");
    c.eventually("CACHE.GET k WITHVERSION", "[stale v nil nil]");
    c.expect("CACHE.SETJITTER k v 1h 0 VERSION 2", "3600000");
    c.expect("CACHE.SETJITTER k plain 1h 0", "3600000");
    c.expect("GET k", "plain");
    c.expect("TYPE k", "string");
    c.expect("CACHE.SETJITTER k v 1h 0 VERSION 1", "3600000");
}

#[test]
fn the_floor_lives_in_the_key() {
    let server = Server::with("maxmemory-policy volatile-lru");
    let mut c = server.client();
    for removal in ["DEL k", "SET k v", "FLUSHALL", "RENAME k other", "CONFIG SET maxmemory 1"] {
        c.all(["CACHE.INVALIDATE k VERSION 5 HOLD 1h", removal]);
        c.eventually("CACHE.GET k WITHVERSION", "[* nil nil]");
        c.configure("maxmemory", "0");
        // Eviction does not undo the hold, so that write is kept only until the hold ends.
        let ttl = c.call("CACHE.SETJITTER k v 2h 0 VERSION 1").int();
        let is_evicted = removal.starts_with("CONFIG");
        assert!(
            if is_evicted { (1..=3_600_000).contains(&ttl) } else { ttl == 7_200_000 },
            "{ttl}"
        );
    }
    c.all(["CACHE.INVALIDATE k VERSION 5 HOLD 1h", "COPY k copy", "RENAME k moved"]);
    c.all(["MOVE moved 1", "SELECT 1"]);
    c.expect("CACHE.GET moved WITHVERSION", "[miss nil nil 5]");
    c.expect("SWAPDB 0 1", "OK");
    c.expect("CACHE.GET copy WITHVERSION", "[miss nil nil 5]");
}

#[test]
fn each_mistake_is_named_and_changes_nothing() {
    let server = Server::start();
    let mut c = server.client();
    c.all(["CACHE.SETJITTER k v 1h VERSION 1", "LPUSH list x"]);
    for command in WRITES.into_iter().chain(["CACHE.INVALIDATE k"]) {
        let mistakes = [
            ("VERSION", "VERSION needs a value"),
            ("VERSION -1", "invalid VERSION '-1'"),
            ("VERSION 1.5", "invalid VERSION '1.5'"),
            ("VERSION 9223372036854775808", "invalid VERSION '9223372036854775808'"),
            ("VERSION 2 version 3", "VERSION is given twice"),
            ("WITHVERSION", "'WITHVERSION'"),
        ];
        assert_mistakes(&mut c, command, &mistakes);
        c.expect(&format!("{} VERSION 1", command.replace(" k", " list")), "-WRONGTYPE *");
    }
    let holds = [
        ("HOLD", "HOLD needs a value"),
        ("HOLD long", "invalid HOLD 'long'"),
        ("HOLD 61m", "invalid HOLD '61m'*1 hour"),
        ("HOLD 5000", "HOLD '5000' is ambiguous"),
        ("HOLD 1 HOLD 2", "HOLD is given twice"),
    ];
    assert_mistakes(&mut c, "CACHE.INVALIDATE k VERSION 2 AGAIN 1h", &holds);
    assert_mistakes(&mut c, "CACHE.SETJITTER k v 1h", &[("HOLD 1", "'HOLD'")]);
    assert_mistakes(&mut c, "CACHE.GETLOCK new", &[("VERSION 1", "'VERSION'")]);
    c.expect("CONFIG SET cache.version-hold-ms 3600001", "-ERR *");
}
