//! The commands that RedisBloom has, with its replies.

use super::rows::{add, assert_holds, count};
use crate::support::Server;

fn play(script: &[(&str, &str)]) {
    let server = Server::start();
    let mut client = server.client();
    for (command, reply) in script {
        client.expect(&format!("CACHE.BF{command}"), reply);
    }
}

#[test]
fn adds_are_remembered_and_counted_once() {
    play(&[
        ("EXISTS f a", "0"),
        ("MEXISTS f a b", "[0 0]"),
        ("CARD f", "0"),
        ("INFO f", "-ERR not found"),
        ("RESERVE f 0.0001 1000", "OK"),
        ("RESERVE f 0.0001 1000", "-ERR item exists"),
        ("ADD f a", "1"),
        ("ADD f a", "0"),
        ("MADD f a b b c", "[0 1 0 1]"),
        ("INSERT f CAPACITY 5 NOCREATE ITEMS c ITEMS", "[0 1]"),
        ("EXISTS f b", "1"),
        ("MEXISTS f a z ITEMS", "[1 0 1]"),
        ("CARD f", "4"),
        (
            "INFO f",
            "[Capacity 1000 Size * Number of filters 1 Number of items inserted 4 Expansion rate 2]",
        ),
        ("INFO f items", "[4]"),
        ("INFO f COLOUR", "-Invalid information value"),
        ("INFO f SIZE ITEMS", "-ERR wrong number of arguments for 'cache.bfinfo' command"),
    ]);
}

#[test]
fn an_add_creates_the_filter_unless_told_not_to() {
    play(&[
        ("ADD f a", "1"),
        ("INFO f", "[Capacity 100 * Expansion rate 2]"),
        ("INSERT g NOCREATE ITEMS a", "-ERR not found"),
        ("INSERT g expansion 4 error 1e-6 capacity 2 items a b c", "[1 1 1]"),
        ("INFO g", "[Capacity 10 Size * Number of filters 2 * Expansion rate 4]"),
        ("INSERT h NONSCALING EXPANSION 4 ITEMS a", "[1]"),
        ("INFO h EXPANSION", "[nil]"),
    ]);
}

#[test]
fn a_full_filter_keeps_earlier_items_and_cuts_the_batch_short() {
    play(&[
        ("RESERVE f 1e-9 2 NONSCALING", "OK"),
        ("MADD f a b a c b", "[1 1 0 -ERR non scaling filter is full]"),
        ("ADD f c", "-ERR non scaling filter is full"),
        ("ADD f b", "0"),
        ("MEXISTS f a b c", "[1 1 0]"),
    ]);
}

#[test]
fn bad_arguments_are_named_and_create_nothing() {
    let arity = "-ERR wrong number of arguments for 'cache.bfinsert' command";
    play(&[
        ("RESERVE f abc 100", "-ERR bad error rate"),
        ("RESERVE f nan 100", "-ERR bad error rate"),
        ("RESERVE f 0 100", "-ERR error rate must be in the range (0.000000, 1.000000)"),
        ("RESERVE f 1000000 0.01", "-ERR error rate must be in the range (0.000000, 1.000000)"),
        ("RESERVE f 1e-300 100", "-ERR error rate must be at least 1e-20"),
        ("RESERVE f 0.01 1.5", "-ERR bad capacity"),
        ("RESERVE f 0.01 0", "-ERR capacity must be in the range [1, 1073741824]"),
        ("RESERVE f 0.01 1073741825", "-ERR capacity must be in the range [1, 1073741824]"),
        ("RESERVE f 0.01 100 EXPANSION", "-ERR no expansion"),
        ("RESERVE f 0.01 100 EXPANSION x", "-ERR bad expansion"),
        ("RESERVE f 0.01 100 EXPANSION -1", "-ERR expansion must be in the range [0, 32768]"),
        ("RESERVE f 0.01 100 NONSCALING EXPANSION 2", "-Nonscaling filters cannot expand"),
        ("RESERVE f 0.01 100 NONSCALNG", "-ERR unexpected argument 'NONSCALNG'*"),
        ("RESERVE f 0.01 100 NONSCALING nonscaling", "-ERR NONSCALING is given twice"),
        ("INSERT f ERROR 2 ITEMS a", "-Bad error rate"),
        ("INSERT f CAPACITY 0 ITEMS a", "-Bad capacity"),
        ("INSERT f EXPANSION 40000 ITEMS a", "-Bad expansion"),
        ("INSERT f cow 7 ink a", "-Unknown argument received*'cow'*"),
        ("INSERT f CAPACITY 7", arity),
        ("INSERT f NOCREATE ITEMS", arity),
        ("INSERT f NOCREATE CAPACITY", arity),
        ("REBUILD f BEGIN 0.01", "-ERR capacity needs a value"),
        ("REBUILD f BEGIN 100 0.01", "-ERR error rate must be in the range*"),
        ("REBUILD f START 0.01 100", "-ERR unexpected argument 'START'*"),
        ("INFO f", "-ERR not found"),
        ("RESERVE nonscaling 1% 100", "OK"),
        ("INFO nonscaling EXPANSION", "[2]"),
    ]);
}

#[test]
fn a_key_of_another_type_is_left_alone() {
    let server = Server::start();
    let mut client = server.client();
    client.expect("SET s v", "OK");
    for command in [
        "RESERVE s 0.01 100",
        "ADD s a",
        "MADD s a",
        "INSERT s ITEMS a",
        "CARD s",
        "INFO s",
        "SCANDUMP s 0",
        "LOADCHUNK s 1 x",
        "CHECK s a",
        "REBUILD s BEGIN 0.01 100",
        "REBUILD s ABORT 0",
    ] {
        client.expect(&format!("CACHE.BF{command}"), "-WRONGTYPE*");
    }
    client.expect("CACHE.BFEXISTS s a", "0");
    client.expect("CACHE.BFMEXISTS s a b", "[0 0]");
    client.expect("GET s", "v");
    client.expect("CACHE.BFADD f a", "1");
    client.expect("TYPE f", "cache-blm");
    client.expect("CACHE.GETLOCK f", "-WRONGTYPE*");
}

#[test]
fn resp3_has_booleans_and_maps() {
    let server = Server::start();
    let mut client = server.resp3_client();
    client.expect("CACHE.BFINSERT f NONSCALING ITEMS a a", "[true false]");
    client.expect("CACHE.BFADD f b", "true");
    client.expect("CACHE.BFEXISTS f z", "false");
    client.expect("CACHE.BFMEXISTS f a z", "[true false]");
    client.expect("CACHE.BFINFO f", "{Capacity 100, Size *, Expansion rate nil}");
    client.expect("CACHE.BFINFO f ITEMS", "{Number of items inserted 2}");
    client.expect("CACHE.BFCHECK f z", "[1]");
}

#[test]
fn items_are_any_bytes() {
    let server = Server::start();
    let mut client = server.client();
    let long = vec![7; 100_000];
    for item in [&b""[..], b"\0", b"\0\0", b"\xff\r\n", &long] {
        assert_eq!(client.call_args([&b"CACHE.BFADD"[..], b"\0key", item]).int(), 1);
        assert_eq!(client.call_args([&b"CACHE.BFEXISTS"[..], b"\0key", item]).int(), 1);
    }
}

#[test]
fn a_filter_grows_and_keeps_its_rate() {
    let server = Server::start();
    let mut client = server.client();
    add(&mut client, "f", 0..50_000);
    client.expect("CACHE.BFINFO f FILTERS", "[9]");
    assert_holds(&mut client, "f", 0..50_000);
    assert!(count(&mut client, "CACHE.BFMEXISTS f", 50_000..100_000) <= 500);
}

#[test]
fn an_add_that_changes_nothing_is_invisible() {
    let server = Server::start();
    let (mut client, mut watcher) = (server.client(), server.client());
    client.expect("CACHE.BFRESERVE f 1e-9 2 NONSCALING", "OK");
    let mut aborts_watch = |command: &str| {
        let changes = client.stat("rdb_changes_since_last_save");
        watcher.expect("WATCH f", "OK");
        client.call(command);
        watcher.expect("MULTI", "OK");
        let aborted = watcher.call("EXEC").matches("nil");
        assert_eq!(client.stat("rdb_changes_since_last_save") > changes, aborted, "{command}");
        aborted
    };
    assert!(aborts_watch("CACHE.BFMADD f a b"));
    assert!(!aborts_watch("CACHE.BFMADD f a b"));
    assert!(aborts_watch("CACHE.BFADD f refused"));
    assert!(!aborts_watch("CACHE.BFADD f refused-too"));
    assert!(!aborts_watch("CACHE.BFREBUILD f COMMIT 0"));
}

#[test]
fn aliases_are_off_until_asked_for() {
    let server = Server::start();
    server.client().expect("BF.ADD f a", "-ERR unknown command*");

    let server = Server::with("cache.bf-aliases yes");
    let mut client = server.client();
    client.expect("BF.RESERVE f 0.001 100", "OK");
    client.expect("BF.MADD f a b", "[1 1]");
    client.expect("CACHE.BFEXISTS f a", "1");
    client.expect("BF.INSERT f NOCREATE ITEMS", "-ERR wrong number of arguments for 'bf.insert' *");
    client.expect("BF.CHECK f a", "-ERR unknown command*");
}

#[test]
fn aliases_that_are_taken_are_reported_and_left_alone() {
    let server = Server::with("rename-command ECHO BF.RESERVE\ncache.bf-aliases yes");
    assert!(server.log().contains("the name BF.RESERVE is taken"));
    let mut client = server.client();
    client.expect("BF.RESERVE theirs", "theirs");
    client.expect("BF.ADD f a", "-ERR unknown command*");
    client.expect("CACHE.BFADD f a", "1");
}
