//! What tags take in memory, and the work that they leave out because it would change nothing.

use super::{hold_the_sweep, wait_for_the_sweep};
use crate::support::scenes::{assert_in_step, atomically, let_pass};
use crate::support::{Reply, Server};

#[test]
fn invalidating_stale_keys_again_sweeps_nothing_and_replicates_only_itself() {
    for version in ["", "VERSION 7"] {
        let primary = Server::start();
        let replica = primary.replica();
        let mut c = primary.client();
        c.pipeline((0..2000).map(|n| format!("CACHE.SETJITTER k{n} v 2h {version} TAGS 1 t")));
        c.call("CACHE.INVALIDATETAG t STALE 1h");
        wait_for_the_sweep(&mut c);
        let (swept, offset) = (c.stat("cache_tag_swept"), c.stat("master_repl_offset"));
        for _ in 0..3 {
            let_pass(&mut c, 2);
            let replies = atomically(&mut c, ["CACHE.INVALIDATETAG t STALE 1h", "INFO everything"]);
            assert!(replies[1].matches("*cache_tag_sweeps_pending:0*"), "it sweeps again");
        }
        assert_eq!(c.stat("cache_tag_swept"), swept);
        assert!(c.stat("master_repl_offset") - offset < 1000);
        assert_in_step(&primary, &replica);
    }
}

#[test]
fn invalidating_again_still_does_all_that_is_new() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = primary.client();
    let mut step = |lines: &[&str], check: &str, expected: &str| {
        lines.iter().for_each(|line| _ = c.all([line]));
        wait_for_the_sweep(&mut c);
        c.expect(check, expected);
        assert_in_step(&primary, &replica);
    };
    let again = "CACHE.INVALIDATETAG t STALE 1h";
    let stale = "[stale v nil]";
    step(&["CACHE.SETJITTER old v 9h VERSION 7 TAGS 1 t", again], "CACHE.GET old", stale);
    // An entry that has been stored since.
    step(&["CACHE.SETNULL new 9h TAGS 1 t", again], "EXISTS new", "0");
    // A shorter window.
    step(&["CACHE.INVALIDATETAG t STALE 1000s"], "EXPIRE old 1001 GT", "1");
    // A hold that outlasts the key.
    let hold = "CONFIG SET cache.version-hold-ms 3600000";
    step(&[hold, again], "EXPIRE old 3000 GT", "0");
    step(&["CACHE.INVALIDATETAG t"], "CACHE.GET old WITHVERSION", "[miss nil nil 7]");
}

#[test]
fn a_hit_that_has_found_its_tags_valid_still_sees_the_next_invalidation() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut c = primary.client();
    let tags: String = (0..1000).map(|n| format!(" t{n}")).collect();
    c.all([&format!("CACHE.SETJITTER k v 1h TAGS 1000{tags}"), "CACHE.SETJITTER j v 1h TAGS 1 u"]);
    let read_twice = |expected| {
        primary.sync(&replica);
        for server in [&primary, &replica, &primary, &replica] {
            server.client().expect("CACHE.FRESH k", expected);
        }
    };
    read_twice("v");
    c.call("CACHE.INVALIDATETAG u");
    read_twice("v");
    hold_the_sweep(&mut c, ["CACHE.INVALIDATETAG t999", "CACHE.INVALIDATETAG u"]);
    read_twice("nil");
    c.call("CLIENT UNPAUSE");
    c.eventually("EXISTS k", "0");
}

/// The sum of `MEMORY USAGE`, and the growth of `used_memory`. `#` is the number of the key.
fn memory_of(keys: usize, options: &str) -> [i64; 2] {
    let server = Server::start();
    let each = |line: &str| {
        let lines = (0..keys).map(|n| line.replace('#', &n.to_string()));
        let replies = server.client().pipeline(lines);
        server.client().wait_for_stat("connected_clients", 1);
        replies
    };
    let write = format!("CACHE.LOGICALSET product:# v 1h {options}");
    // The server makes a command's statistics at its first call.
    server.client().all([&write, "INFO everything", "FLUSHALL SYNC"]);
    each("PING");
    let empty = server.memory();
    each(&write);
    let growth = server.memory() - empty;
    [each("MEMORY USAGE product:#").iter().map(Reply::int).sum(), growth]
}

#[test]
fn memory_usage_counts_a_keys_share_of_its_tags() {
    for (keys, tags, name) in
        [(20, 1000, "own:#"), (5000, 1, "own:#"), (1000, 100, "shared"), (10_000, 3, "shared")]
    {
        let names: String = (0..tags).map(|n| format!(" {name}:{n}")).collect();
        // The server leaves some of its own tables out of `MEMORY USAGE`, with tags or without.
        let (with, without) =
            (memory_of(keys, &format!("TAGS {tags}{names}")), memory_of(keys, ""));
        let share = (with[0] - without[0]) as f64 / (with[1] - without[1]) as f64;
        println!("{keys} keys with {tags} of {name}: {share:.2} of the growth");
        assert!((0.7..1.3).contains(&share));
    }
}
