//! Bad input, made by changing good input. `make fuzz` runs these for longer, with a new seed.

mod commands;
mod effects;
mod mutate;
mod parsers;
mod payloads;
mod pure;

use std::fs;

use crate::support::{Client, Reply, Server};
use mutate::{Bytes, show, split};
use parsers::LARGEST_FILTER;

/// Prints the input if the test fails on it.
struct Case<'a>(&'a [Bytes]);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input was: {}", show(self.0));
        }
    }
}

fn start(config: &str) -> Server {
    Server::with(&format!("rdbcompression no\ncache.bloom-max-bytes {LARGEST_FILTER}\n{config}"))
}

const KEYS: [&str; 12] = [
    "string",
    "locked",
    "logical",
    "null",
    "backoff",
    "passing",
    "floor",
    "tagged",
    "queue",
    "filter",
    "rebuilding",
    "loading",
];

/// Fills [`KEYS`] with every native type in each of its states, none of which lapses by itself.
/// Returns the tokens of `locked` and `rebuilding`.
fn populate(client: &mut Client) -> (String, String) {
    client.expect("FLUSHALL", "OK");
    let failed = client.lock("CACHE.GETLOCK backoff 1h");
    let passed = client.lock("CACHE.GETLOCK passing 1h");
    let items: String = (0..40).map(|n| format!(" item{n}")).collect();
    let setup = format!(
        "CACHE.UNLOCK backoff {failed} FAILED 1h
         CACHE.UNLOCK passing {passed} PASS 1h
         CACHE.INVALIDATE floor VERSION 7 HOLD 1h
         CACHE.INVALIDATETAG other STALE 1h AGAIN 1h
         CACHE.LOGICALSET tagged value 1h STALE 1h VERSION 7 TAGS 2 page list
         CACHE.SETJITTER string value 1h
         CACHE.LOGICALSET logical value 1h STALE 1h
         CACHE.LOGICALGET logical 1h EARLY 1d
         CACHE.INVALIDATE logical STALE 1h AGAIN 1h
         CACHE.SETNULL null never
         CACHE.INVALIDATE changing OPEN tx 1h WITHMARK
         CACHE.INVALIDATE logical STALE 1h OPEN tx 1h KEEP
         CACHE.INVALIDATETAG other OPEN tx 1h
         CACHE.INVALIDATETAG closed OPEN tx 1h
         CACHE.INVALIDATETAG closed CLOSE tx
         CACHE.WBSET queue a one
         CACHE.WBSET queue b two
         CACHE.WBCLAIM queue 2 1h
         CACHE.WBSET queue c three
         CACHE.WBDEL queue e
         CACHE.WBSET queue a four
         CACHE.BFRESERVE filter 0.01 10
         CACHE.BFMADD filter {items}
         CACHE.BFGUARD filter
         CACHE.BFRESERVE rebuilding 0.01 10 NONSCALING
         CACHE.BFREBUILD loading BEGIN 0.01 10"
    );
    let replies = client.pipeline(setup.lines().map(String::from));
    assert!(!replies.iter().any(is_error), "{replies:?}");
    let rebuild = client.call("CACHE.BFREBUILD rebuilding BEGIN 0.01 10").text();
    (client.lock("CACHE.GETLOCK locked 1h"), rebuild)
}

fn is_error(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(_))
}

/// Whatever was let into `key` can be stored and loaded again, and used by every command.
fn exercise(client: &mut Client, key: &str) {
    let reloads = |client: &mut Client| {
        // The copy of a tagged entry says when it was made, so no two are alike.
        let tagged = client.call(&format!("CACHE.INSPECT {key}")).to_string().contains(" tags ");
        let Reply::Bytes(payload) = client.call(&format!("DUMP {key}")) else { return };
        let restore = [split("RESTORE again 0"), vec![payload.clone()], split("REPLACE")].concat();
        assert_eq!(client.call_args(restore).to_string(), "OK");
        assert!(tagged || client.call("DUMP again").bytes() == payload, "a reload changed it");
    };
    reloads(client);
    let uses = "CACHE.INSPECT @; MEMORY USAGE @; DEBUG DIGEST-VALUE @; COPY @ copy REPLACE;
        CACHE.GET @ WITHTTL; CACHE.LOGICALGET @ EARLY 1d WITHTTL; CACHE.INVALIDATE @ STALE 1h;
        CACHE.GETLOCK @ WITHTTL WITHVERSION LAG 1s; CACHE.INVALIDATE @ STALE 1h CLOSE tx KEEP;
        CACHE.WBSET @ a five; CACHE.BFINFO @; CACHE.BFGUARD @; CACHE.BFCHECK @ x;
        CACHE.BFMADD @ a b c d e f g h i j k l; CACHE.BFSCANDUMP @ 0; CACHE.BFSCANDUMP @ 1";
    client.pipeline(uses.replace('@', key).split(';').map(String::from));
    reloads(client);
    if let Reply::Array(claims) = client.call(&format!("CACHE.WBCLAIM {key} 100")) {
        for claim in claims {
            let write = vec![claim[0].bytes().to_vec(), claim[2].to_string().into()];
            client.call_args([split(&format!("CACHE.WBACK {key} 1h")), write].concat());
        }
    }
    client.call("DEL again copy");
}

/// Fails on a panic, which the module survives. Then empties the log, in which the server calls
/// each refused effect critical.
fn check_log(server: &Server) {
    let log = server.log();
    assert!(!log.contains("panicked") && !log.contains("API misuse"), "{log}");
    fs::write(server.dir().join("server.log"), "").unwrap();
}
