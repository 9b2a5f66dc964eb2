//! By default `GET` reads an entry wherever it is, and is left alone for every other name.

use crate::support::copies::{for_each_copy, restore};
use crate::support::scenes::atomically;
use crate::support::{Client, Server};

#[track_caller]
fn assert_reads_entry(c: &mut Client, key: &str) {
    c.expect(&format!("TYPE {key}"), "cache-ent");
    c.expect(&format!("GET {key}"), "v");
}

/// Gives an entry a new name or database in each way, and calls `check` where it has arrived.
fn move_about(c: &mut Client, check: impl Fn(&mut Client, &str)) {
    for (key, steps) in [
        ("renamed", "RENAME k renamed"),
        ("renamed-nx", "RENAMENX k renamed-nx"),
        ("replaced", "CACHE.LOGICALSET replaced old 1h; RENAME k replaced"),
        ("copied", "COPY k copied; DEL k"),
        ("far", "COPY k far DB 2; DEL k; SELECT 2"),
        ("moved", "RENAME k moved; MOVE moved 3; SELECT 3"),
        ("swapped", "RENAME k swapped; SWAPDB 5 4; FLUSHDB; SELECT 4"),
    ] {
        c.all(["SELECT 5", "CACHE.LOGICALSET k v 1h"]);
        steps.split("; ").for_each(|step| _ = c.all([step]));
        check(c, key);
    }
}

#[test]
fn it_reads_an_entry_under_a_new_name_and_in_any_database() {
    let server = Server::start();
    let mut c = server.client();
    move_about(&mut c, assert_reads_entry);
    let dump = c.call("DUMP swapped");
    c.expect("FLUSHALL", "OK");
    restore(&mut c, "restored", &dump);
    assert_reads_entry(&mut c, "restored");
}

#[test]
fn it_reads_an_entry_on_a_replica() {
    let primary = Server::start();
    let replica = primary.replica();
    move_about(&mut primary.client(), |c, key| {
        primary.sync(&replica);
        let info = c.call("CLIENT INFO").text();
        let db = info.split(' ').find_map(|field| field.strip_prefix("db=")).unwrap();
        let mut reader = replica.client();
        reader.expect(&format!("SELECT {db}"), "OK");
        assert_reads_entry(&mut reader, key);
    });
}

#[test]
fn it_reads_an_entry_in_every_copy_and_after_a_restart() {
    let populate = |c: &mut Client| {
        c.all(["SELECT 1", "CACHE.LOGICALSET k v 1h", "COPY k old", "RENAME old new"]);
    };
    let check = |server: &Server| {
        let mut c = server.client();
        c.expect("SELECT 1", "OK");
        assert_reads_entry(&mut c, "k");
        // Nothing tells the module of a RENAME that Valkey replays from its AOF.
        if !(server.is_valkey() && c.stat("aof_enabled") == 1) {
            assert_reads_entry(&mut c, "new");
        }
    };
    for_each_copy(populate, check);
    let mut server = Server::start();
    populate(&mut server.client());
    server.restart();
    check(&server);
    server.client().expect("DEBUG RELOAD", "OK");
    check(&server);
}

#[test]
fn it_reads_an_entry_in_a_transaction_and_in_a_script() {
    let server = Server::start();
    let mut c = server.client();
    c.call("CACHE.LOGICALSET k v 1h");
    let replies = atomically(&mut c, ["GET k", "RENAME k renamed", "GET k"]);
    assert!(replies.matches("[v OK nil]"), "{replies}");
    // A GET is judged when it is queued, so the name must be an entry's by then.
    assert_eq!(atomically(&mut c, ["GET renamed"]).to_string(), "[v]");
    let script =
        "redis.call('CACHE.LOGICALSET', 'new', 'v', '1h') redis.call('RENAME', 'new', 'newer')
                  return {redis.call('GET', 'renamed'), redis.call('GET', 'newer')}";
    assert_eq!(c.call_args(["EVAL", script, "0"]).to_string(), "[v v]");
}

#[test]
fn any_other_name_needs_no_further_permission_and_counts_as_get() {
    let server = Server::with("user narrow on nopass ~* +get");
    let (mut c, mut narrow) = (server.client(), server.client());
    narrow.expect("AUTH narrow any", "OK");
    for key in ["entry", "deleted", "overwritten", "filled", "renamed"] {
        c.all([&format!("CACHE.LOGICALSET {key} v 1h")]);
    }
    c.all(["DEL deleted", "SET overwritten s", "CACHE.SETJITTER filled s 1h", "RENAME renamed x"]);
    c.all(["SET string s", "RPUSH list item", "CONFIG RESETSTAT"]);
    for (keys, reply) in [
        (&["string", "overwritten", "filled"][..], "s"),
        (&["missing", "deleted", "renamed"], "nil"),
        (&["list"], "-WRONGTYPE *"),
    ] {
        keys.iter().for_each(|key| _ = narrow.expect(&format!("GET {key}"), reply));
    }
    assert!(c.info("cmdstat_get").unwrap().starts_with("calls=7,"));
    assert_eq!(c.info("cmdstat_cache.value"), None);

    narrow.expect("GET entry", "-NOPERM *cache.value*");
    c.expect("ACL SETUSER narrow +cache.value", "OK");
    narrow.expect("GET entry", "v");
    assert!(c.info("cmdstat_cache.value").unwrap().starts_with("calls=1,"));
}

#[test]
fn it_reads_an_entry_that_was_made_while_the_setting_was_off() {
    let server = Server::with("cache.plain-get no");
    let mut c = server.client();
    c.all(["CACHE.LOGICALSET k v 1h", "COPY k old", "RENAME old new"]);
    c.expect("GET k", "-WRONGTYPE *");
    c.configure("cache.plain-get", "yes");
    ["k", "new"].iter().for_each(|key| assert_reads_entry(&mut c, key));
}
