//! Every command, with bad arguments, on keys of every kind.

use rand::RngExt;

use super::mutate::{Bytes, cases, split};
use super::parsers::dumps::reseal;
use super::{Case, KEYS, check_log, exercise, is_error, populate, start};
use crate::support::scenes::INTERNAL;
use crate::support::{Client, Reply};

const VALID: &str = "\
    CACHE.GETLOCK locked 3 WAIT 1ms EARLY 5 WITHTTL
    CACHE.LOGICALGET logical 3 WAIT 1ms EARLY 5 WITHTTL
    CACHE.BLOOMGET new filter item1 3 WAIT 1ms LOGICAL
    CACHE.GET string WITHTTL WITHVERSION
    CACHE.VALUE logical
    CACHE.MFRESH string logical null queue
    CACHE.MGET string null queue
    CACHE.MGETLOCK string backoff new
    CACHE.SETJITTER locked value 60 10% TOKEN <lock>
    CACHE.LOGICALSET new value 60 5s STALE 1h NX
    CACHE.SETNULL locked 60 0 TOKEN <lock>
    CACHE.RENEW locked <lock> 5s
    CACHE.UNLOCK locked <lock> FAILED 1s
    CACHE.UNLOCK locked <lock> PASS 1s
    CACHE.GETLOCK new 3 BATCH id
    CACHE.INVALIDATE logical STALE 10 AGAIN 1ms
    CACHE.INVALIDATE locked VERSION 7 HOLD 5s
    CACHE.INVALIDATETAG page STALE 10 AGAIN 1ms
    CACHE.SETJITTER locked value 60 TOKEN <lock> VERSION 7 TAGS 2 page list
    CACHE.GETLOCK changing 3 LAG 100ms
    CACHE.SETJITTER locked value never TOKEN <lock> LAG 1ms WITHMARK
    CACHE.LOGICALSET changing value 60 CLOSE tx WITHMARK
    CACHE.UNLOCK locked <lock> FAILED 0 PASS 1s DROP
    CACHE.INVALIDATE string OPEN tx 1ms KEEP WITHMARK
    CACHE.INVALIDATE logical CLOSE tx KEEP
    CACHE.INVALIDATETAG page OPEN tx 5s WITHMARK
    CACHE.INVALIDATETAG other CLOSE tx
    CACHE.FENCE str
    CACHE.CONFIRM string 00000000000000ab:1
    CACHE.WBACK queue never b 2
    CACHE.BFGUARD rebuilding
    CACHE.BFGUARD rebuilding FOR 1s
    CACHE.FRESH logical 5s
    CACHE.INSPECT logical
    CACHE.GATES
    CACHE.STATS RESET
    CACHE.LOADS 5
    CACHE.TOP 5
    CACHE.AUDIT 5
    CACHE.DOCTOR
    CACHE.APPLY new entry.1 cache.set record 1
    CACHE.WBSET queue n 41
    CACHE.WBINCRBY queue n 1
    CACHE.WBDEL queue n
    CACHE.WBCLAIM queue 2 1ms WAIT 1ms
    CACHE.WBACK queue 60 a 1 b 2
    CACHE.BFRESERVE new 0.01 100 EXPANSION 2
    CACHE.BFADD rebuilding item
    CACHE.BFMADD filter a b c
    CACHE.BFINSERT new CAPACITY 2 ERROR 0.1 EXPANSION 4 ITEMS a b c
    CACHE.BFEXISTS filter item1
    CACHE.BFMEXISTS filter item1 b
    CACHE.BFCHECK loading item1 b
    CACHE.BFCARD filter
    CACHE.BFINFO filter CAPACITY
    CACHE.BFSCANDUMP filter 1
    CACHE.BFREBUILD filter BEGIN 0.01 100
    CACHE.BFREBUILD rebuilding COMMIT <rebuild>
    CACHE.BFREBUILD rebuilding ABORT <rebuild>";

/// Fills the server afresh, and returns commands that suit what it holds.
fn valid_commands(client: &mut Client) -> Vec<Vec<Bytes>> {
    let (lock, rebuild) = populate(client);
    let text = VALID.replace("<lock>", &lock).replace("<rebuild>", &rebuild);
    let mut commands: Vec<_> = text.lines().map(split).collect();
    for cursor in [0, 1] {
        let chunk = client.call(&format!("CACHE.BFSCANDUMP filter {cursor}"));
        let head = split(&format!("CACHE.BFLOADCHUNK loaded {}", chunk[0]));
        commands.push([head, vec![chunk[1].bytes().into()]].concat());
    }
    commands
}

/// Runs a command between two digests. A transaction stops the clock, and `EXISTS` first removes
/// the keys that have expired. Returns whether the command succeeded.
fn succeeds_or_changes_nothing(client: &mut Client, command: &[Bytes]) -> bool {
    client.expect("MULTI", "OK");
    client.call_args([&split("EXISTS"), command].concat());
    client.call("DEBUG DIGEST");
    client.call_args(command);
    client.call("DEBUG DIGEST");
    let replies = client.call("EXEC");
    if replies.matches("-EXECABORT*") {
        return false;
    }
    let failed = is_error(&replies[2]);
    assert!(!failed || replies[1] == replies[3], "{} and yet a change", replies[2]);
    !failed
}

#[test]
fn every_command_is_fuzzed() {
    let server = start("");
    let mut client = server.client();
    let valid = valid_commands(&mut client);
    let all = client.expect("COMMAND LIST FILTERBY MODULE cache", "[cache.*]");
    for name in all.items().iter().filter(|name| !INTERNAL[1..].contains(&&*name.text())) {
        assert!(valid.iter().any(|words| words[0].eq_ignore_ascii_case(name.bytes())), "{name}");
    }
}

#[test]
fn a_command_succeeds_or_changes_nothing() {
    let server = start("cache.gates \"n* rate=1000 concurrency=5 trip=50%\"");
    let mut client = server.client();
    let (mut valid, mut run) = (valid_commands(&mut client), 0);
    cases("commands", 3000, |mutator| {
        let (name, args) = mutator.pick(&valid).split_first().unwrap();
        let mut args =
            if mutator.0.random_ratio(1, 5) { args.to_vec() } else { mutator.parts(args) };
        if !args.is_empty() && mutator.0.random_ratio(1, 4) {
            args[0] = mutator.pick(&KEYS).as_bytes().into();
        }
        args.iter_mut().filter(|arg| arg.starts_with(b"CGBF")).for_each(|chunk| reseal(chunk));
        let command = [vec![name.clone()], args].concat();
        let _case = Case(&command);
        let succeeded = succeeds_or_changes_nothing(&mut client, &command);
        check_log(&server);
        run += 1;
        if run % 100 == 0 {
            exercise(&mut client, "loaded");
            client.expect("DEBUG RELOAD", "OK");
            valid = valid_commands(&mut client);
        }
        succeeded
    });
}

#[test]
fn a_gate_setting_is_taken_whole_or_not_at_all() {
    let server = start("");
    let mut client = server.client();
    let valid = split("a:* rate=10 concurrency=5 trip=50% min-loads=2 ; * window=1s cooldown=2");
    let state = |client: &mut Client| -> [Reply; 2] {
        ["CONFIG GET cache.gates", "CACHE.GATES"].map(|line| client.call(line))
    };
    cases("gate settings", 500, |mutator| {
        let command = [split("CONFIG SET cache.gates"), vec![mutator.parts(&valid).join(&b' ')]];
        let command = command.concat();
        let _case = Case(&command);
        let before = state(&mut client);
        let refused = is_error(&client.call_args(&command));
        assert!(!refused || state(&mut client) == before);
        check_log(&server);
        !refused
    });
}
