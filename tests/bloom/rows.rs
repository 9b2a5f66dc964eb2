//! What the filter's tests share. Rows are the integers of a range.

use std::ops::Range;

use crate::support::{Client, Reply, Server};

/// Runs `command key row...` in batches, and returns the answer for each row.
#[track_caller]
pub fn for_rows(client: &mut Client, command: &str, rows: Range<u32>) -> Vec<Reply> {
    let rows: Vec<_> = rows.map(|row| row.to_string()).collect();
    let batches = rows.chunks(500).map(|batch| format!("{command} {}", batch.join(" ")));
    client.pipeline(batches).iter().flat_map(|reply| reply.items().to_vec()).collect()
}

/// Makes an empty filter that guards.
#[track_caller]
pub fn reserve(client: &mut Client, key: &str, size: &str) {
    client.expect(&format!("CACHE.BFRESERVE {key} {size}"), "OK");
    client.expect(&format!("CACHE.BFGUARD {key}"), "OK");
}

#[track_caller]
pub fn add(client: &mut Client, key: &str, rows: Range<u32>) {
    let answers = for_rows(client, &format!("CACHE.BFMADD {key}"), rows);
    assert_eq!(answers.iter().find(|answer| !matches!(answer, Reply::Int(_))), None);
}

#[track_caller]
pub fn count(client: &mut Client, command: &str, rows: Range<u32>) -> usize {
    for_rows(client, command, rows).iter().filter(|answer| answer.int() == 1).count()
}

#[track_caller]
pub fn assert_holds(client: &mut Client, key: &str, rows: Range<u32>) {
    assert_eq!(count(client, &format!("CACHE.BFMEXISTS {key}"), rows.clone()), rows.len());
}

const STRANGERS: Range<u32> = 900_000_000..900_001_000;

/// Every row passes the guard, and nearly nothing else does.
#[track_caller]
pub fn assert_guards(client: &mut Client, key: &str, rows: Range<u32>) {
    let check = format!("CACHE.BFCHECK {key}");
    assert_eq!(count(client, &check, rows.clone()), rows.len(), "a row was reported absent");
    assert!(count(client, &check, STRANGERS) < 100, "{key} lets strangers through");
}

/// Everything passes the guard, for the reason that `CACHE.INSPECT` gives.
#[track_caller]
pub fn assert_open(client: &mut Client, key: &str, reason: &str) {
    assert_eq!(count(client, &format!("CACHE.BFCHECK {key}"), STRANGERS), STRANGERS.len());
    let pattern = format!("[type filter guards 0 reason {reason} *");
    client.expect(
        &format!("CACHE.INSPECT {key}"),
        if reason == "missing" { "nil" } else { &pattern },
    );
}

#[track_caller]
pub fn begin(client: &mut Client, key: &str, size: &str) -> String {
    client.expect(&format!("CACHE.BFREBUILD {key} BEGIN {size}"), "<token>").text()
}

/// The chunk after `cursor`, with its own cursor.
#[track_caller]
pub fn scan(client: &mut Client, key: &str, cursor: i64) -> Option<(i64, Vec<u8>)> {
    let reply = client.call(&format!("CACHE.BFSCANDUMP {key} {cursor}"));
    (reply[0].int() != 0).then(|| (reply[0].int(), reply[1].bytes().to_vec()))
}

#[track_caller]
pub fn dump(client: &mut Client, key: &str) -> Vec<(i64, Vec<u8>)> {
    std::iter::successors(scan(client, key, 0), |chunk| scan(client, key, chunk.0)).collect()
}

#[track_caller]
pub fn load(client: &mut Client, key: &str, (cursor, data): &(i64, Vec<u8>), pattern: &str) {
    let cursor = cursor.to_string();
    let reply = client.call_args([b"CACHE.BFLOADCHUNK", key.as_bytes(), cursor.as_bytes(), data]);
    assert!(reply.matches(pattern), "expected {pattern}, got {reply}");
}

#[track_caller]
pub fn digest(server: &Server) -> String {
    server.client().call("DEBUG DIGEST").text()
}
