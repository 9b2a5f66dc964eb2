//! `CACHE.APPLY`, which only a primary or an AOF can send. Each case is an AOF of real effects, of
//! which the last is damaged.

use std::{fs, iter};

use cacheguard::bloom::Filter;

use super::mutate::{Bytes, cases};
use super::{Case, LARGEST_FILTER, check_log, exercise, populate, start};
use crate::support::{Client, Reply, Server};

/// The commands in the files of a server's AOF whose names contain `part`.
fn recorded(server: &Server, part: &str) -> Vec<Vec<Bytes>> {
    let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let newest = paths.filter(|path| path.file_name().unwrap().to_string_lossy().contains(part));
    let aof = fs::read(newest.max().unwrap()).unwrap();
    let (mut parser, mut rest) = (redis::Parser::new(), &aof[..]);
    let commands = iter::from_fn(|| parser.parse_value(&mut rest).ok()).map(Reply::from);
    commands.map(|command| command.items().iter().map(|arg| arg.bytes().into()).collect()).collect()
}

/// An AOF as commands write it, and the same after a rewrite.
fn valid_aofs() -> [Vec<Vec<Bytes>>; 2] {
    let server = start("appendonly yes\nappendfsync always\naof-use-rdb-preamble no");
    let mut client = server.client();
    populate(&mut client);
    client.expect("CACHE.WBSET acked d five", "OK");
    let sequence = client.call("CACHE.WBCLAIM acked 1 1h")[0][2].int();
    client.expect(&format!("CACHE.WBACK acked 1h d {sequence}"), "1");
    // With no room, a change is kept coarsely and a floor leaves only its hold.
    client.expect("CONFIG SET cache.maxmemory-changes 1 cache.maxmemory-floors 1", "OK");
    client.expect("CACHE.INVALIDATE no-room VERSION 1 HOLD 1h OPEN tx 1h", "0");
    let appended = recorded(&server, ".incr.");
    server.rewrite_aof();
    [appended, recorded(&server, ".base.")].map(|mut aof| {
        aof.retain(|command| {
            ![&b"MULTI"[..], b"EXEC", b"FLUSHALL"].contains(&&*command[0].to_ascii_uppercase())
        });
        aof
    })
}

/// Returns the state that the commands leave, and whether any of them was refused.
fn replay(
    server: &Server,
    client: &mut Client,
    commands: &[Vec<Bytes>],
) -> ((Reply, [i64; 2]), bool) {
    let pack = |command| redis::Cmd::new().arg(command).get_packed_command();
    let aof: Bytes = commands.iter().flat_map(pack).collect();
    fs::write(server.dir().join("appendonlydir/case.aof"), aof).unwrap();
    client.expect("DEBUG LOADAOF", "OK");
    let refused = server.log().contains("== CRITICAL ==");
    check_log(server);
    let counts = ["cache_repeats_pending", "cache_changes_open"].map(|name| client.stat(name));
    ((client.call("DEBUG DIGEST"), counts), refused)
}

#[test]
fn an_effect_is_applied_or_changes_nothing() {
    let server = start("");
    let folder = server.dir().join("appendonlydir");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("appendonly.aof.manifest"), "file case.aof seq 1 type b\n").unwrap();
    let mut client = server.client();
    client.expect("DEBUG SET-ACTIVE-EXPIRE 0", "OK");

    let aofs = valid_aofs();
    let prefixes = aofs.iter().flat_map(|aof| (1..=aof.len()).map(|length| &aof[..length]));
    let prefixes: Vec<_> = prefixes
        .filter_map(<[_]>::split_last)
        .filter(|(last, _)| last[0].eq_ignore_ascii_case(b"CACHE.APPLY"))
        .collect();
    cases("effects", 700, |mutator| {
        let &(valid, earlier) = mutator.pick(&prefixes);
        let effect = [&valid[..3], &mutator.parts(&valid[3..])].concat();
        let _case = Case(&effect);
        // A filter's size is the primary's decision, and a replica takes that much memory.
        let large =
            |arg: &Bytes| Filter::from_shape(arg).is_ok_and(|it| it.memory() > LARGEST_FILTER);
        if effect.iter().any(large) {
            return false;
        }
        let (before, refused) = replay(&server, &mut client, earlier);
        assert!(!refused);
        let (after, refused) =
            replay(&server, &mut client, &[earlier, std::slice::from_ref(&effect)].concat());
        assert!(!refused || after == before, "a refused effect changed something");
        // The name of a coarse change is a hash, and no key.
        exercise(&mut client, str::from_utf8(&effect[1]).unwrap_or("no-room"));
        check_log(&server);
        !refused
    });
}
