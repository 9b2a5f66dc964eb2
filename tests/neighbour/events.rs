//! Looking a key up can run another module's event handler, which may change any key.

use super::{expect_its_reply, start};
use crate::support::scenes::{assert_in_step, every_command};

#[test]
fn bloomget_answers_from_what_a_handler_of_the_filters_miss_has_left() {
    let (_server, mut c) = start();
    for (change, answer, check, left) in [
        ("DEL k", "[miss nil <token>]", "CACHE.INSPECT k", "* state empty *"),
        ("SET k new", "[hit new nil]", "GET k", "new"),
        ("CACHE.LOGICALSET k new 1h", "[hit new nil]", "CACHE.GET k", "[hit new nil]"),
        ("RENAME list k", "-WRONGTYPE *", "LRANGE k 0 -1", "[item]"),
    ] {
        c.all(["FLUSHALL", "RPUSH list item", "SET k old", "CACHE.INVALIDATE k STALE 1h"]);
        c.expect(&format!("NEIGHBOUR.ONMISS filter {change}"), "1");
        c.expect("CACHE.BLOOMGET k filter row 1h", answer);
        expect_its_reply(&mut c, "*");
        c.expect(check, left);
    }
}

#[test]
fn a_lock_never_replaces_a_key_of_another_type_that_a_handler_of_its_miss_has_made() {
    let (_server, mut c) = start();
    for read in ["GETLOCK k", "LOGICALGET k", "MGETLOCK k", "BLOOMGET k filter row"] {
        c.all(["DEL k", "NEIGHBOUR.ONMISS k RPUSH k item"]);
        c.call(&format!("CACHE.{read}"));
        expect_its_reply(&mut c, "1");
        c.expect("LRANGE k 0 -1", "[item]");
    }
}

/// `make valgrind` also sees a use of freed memory that happens to give the right answer.
#[test]
fn every_command_survives_a_handler_that_deletes_its_keys() {
    let (server, mut c) = start();
    let replica = server.replica();
    let lines = every_command(&mut c);
    let mut interrupted = 0;
    for line in &lines {
        let keys: Vec<_> = line.split(' ').filter(|word| word.starts_with('@')).collect();
        for missing in &keys {
            c.expect("FLUSHALL", "OK");
            c.pipeline(lines.iter().map(|line| line.to_string()));
            c.all(["CACHE.INVALIDATE @key STALE 1h", &format!("DEL {missing}")]);
            c.expect(&format!("NEIGHBOUR.ONMISS {missing} DEL {}", keys.join(" ")), "1");
            c.call(line);
            interrupted += i32::from(!c.call("NEIGHBOUR.REPLY").matches("nil"));
            c.expect("NEIGHBOUR.ONMISS", "1");
            assert_in_step(&server, &replica);
        }
    }
    assert!(interrupted >= 10, "the handler ran in only {interrupted} commands");
}
