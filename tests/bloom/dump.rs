//! Moving a filter with `SCANDUMP` and `LOADCHUNK`, `DUMP` and `RESTORE`, or `COPY`.

use super::rows::{
    add, assert_guards, assert_holds, assert_open, begin, dump, load, reserve, scan,
};
use crate::support::{Client, Server};

/// A filter of three chunks.
fn source() -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 1000000");
    add(&mut client, "f", 0..5000);
    (server, client)
}

#[test]
fn a_half_restored_filter_lets_everything_through_across_a_restart() {
    let (_source, mut client) = source();
    let chunks = dump(&mut client, "f");
    assert_eq!((chunks[0].0, chunks.len()), (1, 4));
    let mut server = Server::start();
    let mut target = server.client();
    for chunk in &chunks[..3] {
        load(&mut target, "g", chunk, "OK");
        assert_open(&mut target, "g", "restoring");
    }
    add(&mut target, "g", 5000..6000);
    server.restart();
    let mut target = server.client();
    assert_open(&mut target, "g", "restoring");
    load(&mut target, "g", &chunks[3], "OK");
    assert_guards(&mut target, "g", 0..6000);
}

#[test]
fn a_dump_of_a_filter_that_took_adds_meanwhile_does_not_guard() {
    let (_server, mut client) = source();
    let mut cursor = 0;
    while let Some(chunk) = scan(&mut client, "f", cursor) {
        load(&mut client, "g", &chunk, "OK");
        cursor = chunk.0;
        client.expect(&format!("CACHE.BFADD f late-{cursor}"), "1");
    }
    assert_holds(&mut client, "g", 0..5000);
    assert_open(&mut client, "g", "partial-copy");
}

#[test]
fn a_dump_is_worth_no_more_than_its_source() {
    let server = Server::start();
    let mut client = server.client();
    add(&mut client, "implicit", 0..1000);
    begin(&mut client, "loading", "0.01 100");
    for (key, reason) in [("implicit", "created-by-add"), ("loading", "partial-copy")] {
        client.call("DEL g");
        dump(&mut client, key).iter().for_each(|chunk| load(&mut client, "g", chunk, "OK"));
        assert_open(&mut client, "g", reason);
        client.expect(&format!("COPY {key} g REPLACE"), "1");
        assert_open(&mut client, "g", reason);
    }
}

#[test]
fn a_wrong_chunk_gets_its_own_error_and_changes_nothing() {
    let (_server, mut client) = source();
    let chunks = dump(&mut client, "f");
    load(&mut client, "g", &chunks[1], "-ERR not found");
    let mut foreign = vec![0; 73];
    foreign[8] = 1;
    load(&mut client, "g", &(1, foreign), "-ERR received bad data: this is a RedisBloom dump*");
    load(&mut client, "g", &(1, vec![]), "-ERR received bad data: the chunk is damaged*");
    load(&mut client, "g", &chunks[0], "OK");

    client.expect("CACHE.BFRESERVE other 0.01 1000000", "OK");
    let mut flipped = chunks[1].clone();
    flipped.1[1000] ^= 1;
    let wrong = [
        (chunks[0].clone(), "the key already holds a filter"),
        (chunks[2].clone(), "an earlier chunk is missing"),
        (flipped, "the chunk is damaged"),
        ((-1, chunks[1].1.clone()), "the cursor is not the one"),
        (dump(&mut client, "other").remove(1), "the chunk is from another filter"),
    ];
    let before = client.call("DEBUG DIGEST");
    for (chunk, cause) in wrong {
        load(&mut client, "g", &chunk, &format!("-ERR received bad data: {cause}*"));
    }
    assert_eq!(client.call("DEBUG DIGEST"), before);
    client.expect("CACHE.BFLOADCHUNK g x y", "-ERR Second argument must be numeric");
    client.expect("CACHE.BFSCANDUMP f x", "-Second argument must be numeric");
    client.expect("CACHE.BFSCANDUMP f -1", "[0 \"\"]");
    client.expect("CACHE.BFSCANDUMP f 9223372036854775807", "[0 \"\"]");
    client.expect("CACHE.BFSCANDUMP none 0", "-ERR not found");
}

#[test]
fn a_copy_is_independent_and_leaves_the_rebuild_behind() {
    let (_server, mut client) = source();
    let token = begin(&mut client, "f", "0.01 100");
    client.expect("COPY f g", "1");
    assert_guards(&mut client, "g", 0..5000);
    client.expect(&format!("CACHE.BFREBUILD g COMMIT {token}"), "-ERR *not the open one");
    client.expect("CACHE.BFADD g new", "1");
    client.expect("CACHE.BFEXISTS f new", "0");
}

#[test]
fn restore_takes_a_whole_payload_and_survives_any_other() {
    let server = Server::with("rdbcompression no");
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 20");
    add(&mut client, "f", 0..50);
    begin(&mut client, "f", "0.01 20");
    let payload = client.call("DUMP f").bytes().to_vec();
    let restore = |client: &mut Client, payload: &[u8]| {
        client.call_args([&b"RESTORE"[..], b"g", b"0", payload, b"REPLACE"]).matches("OK")
    };
    assert!(restore(&mut client, &payload));
    assert_guards(&mut client, "g", 0..50);

    client.expect("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1", "OK");
    // After the type and the module's id, and before the end mark, version and checksum.
    let (start, end) = (10, payload.len() - 11);
    for cut in start..end - 11 {
        assert!(!restore(&mut client, &[&payload[..cut], &payload[end..]].concat()), "{cut}");
    }
    // The shape, which has a three-byte prefix, is 240 bytes long.
    for position in start + 3..start + 243 {
        let mut damaged = payload.clone();
        damaged[position] ^= 0x81;
        if restore(&mut client, &damaged) {
            client.expect("CACHE.BFMADD g a b c", "[*]");
            client.expect("CACHE.BFMEXISTS g a b c", "[1 1 1]");
        }
    }
    assert_guards(&mut client, "f", 0..50);
}

#[test]
fn a_later_dump_poured_over_an_earlier_copy_stops_it_guarding() {
    let server = Server::start();
    let mut client = server.client();
    reserve(&mut client, "f", "0.01 1000");
    dump(&mut client, "f").iter().for_each(|chunk| load(&mut client, "g", chunk, "OK"));
    client.expect("CACHE.BFADD f new", "1");
    let later = dump(&mut client, "f");
    load(&mut client, "g", &later[1], "OK");
    client.expect("CACHE.BFCHECK g new", "[1]");
}
