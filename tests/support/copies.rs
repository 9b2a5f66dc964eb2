//! The ways in which a server's data reaches another server.

use std::fs;

use super::{Client, Reply, Server};

/// Starts another server on a copy of the AOF that `server` has written so far. With
/// `appendfsync always` its filters go on guarding.
pub fn from_aof(server: &Server) -> Server {
    let mut copy = Server::prepare("appendonly yes\nappendfsync always");
    let (from, to) = (server.dir().join("appendonlydir"), copy.dir().join("appendonlydir"));
    fs::create_dir(&to).unwrap();
    for file in fs::read_dir(&from).unwrap().map(Result::unwrap) {
        // Files that a rewrite has replaced are removed in the background, and are not needed.
        let _ = fs::copy(file.path(), to.join(file.file_name()));
    }
    copy.launch();
    copy
}

pub fn from_rdb(server: &Server) -> Server {
    // The save for a new replica may not have been reaped yet.
    server.client().eventually("SAVE", "OK");
    let mut copy = Server::prepare("");
    fs::copy(server.dir().join("dump.rdb"), copy.dir().join("dump.rdb")).unwrap();
    copy.launch();
    copy
}

/// Runs `populate` on a primary, and `check` on each kind of copy once that has become a primary.
pub fn for_each_copy(populate: impl FnOnce(&mut Client), check: impl Fn(&Server)) {
    let primary = Server::with("appendonly yes\nappendfsync no");
    let follower = primary.replica();
    populate(&mut primary.client());
    let promoted = |replica: Server| {
        primary.sync(&replica);
        replica.client().expect("REPLICAOF NO ONE", "OK");
        replica
    };
    let rewritten = |preamble| {
        primary.client().configure("aof-use-rdb-preamble", preamble);
        primary.rewrite_aof();
        from_aof(&primary)
    };
    let check = |name: &str, copy: Server| {
        println!("checking {name}");
        check(&copy);
    };
    check("a replica", promoted(follower));
    check("a new replica", promoted(primary.replica()));
    check("the AOF", from_aof(&primary));
    check("the RDB", from_rdb(&primary));
    check("an AOF with a preamble", rewritten("yes"));
    check("an AOF without a preamble", rewritten("no"));
}

/// Replaces `key` by a payload of `DUMP`.
#[track_caller]
pub fn restore(c: &mut Client, key: &str, dump: &Reply) {
    let reply = c.call_args([b"RESTORE", key.as_bytes(), b"0", dump.bytes(), b"REPLACE"]);
    assert!(reply.matches("OK"), "RESTORE {key}: {reply}");
}
