//! The RDB loaders, given damaged data inside framing and a checksum that the server accepts.

use std::fs;

use crc::{CRC_64_REDIS, Crc};
use rand::RngExt;

use super::mutate::{Bytes, Mutator, cases, split};
use super::{Case, KEYS, check_log, exercise, is_error, populate, start};
use crate::support::Client;

// From the server's rdb.h.
const END: u8 = 0;
const NUMBER: u8 = 2;
const STRING: u8 = 5;
const LENGTH_64: u8 = 0x81;
const MODULE_AUX: u8 = 247;
const AFTER_KEYS: u8 = 2;
const END_OF_FILE: u8 = 255;

#[derive(Clone)]
enum Field {
    Number(u64),
    String(Bytes),
}

/// A native value, as `DUMP` gives it.
#[derive(Clone)]
struct Payload {
    /// The RDB type, and the module type's name and version.
    head: Bytes,
    fields: Vec<Field>,
    rdb_version: Bytes,
}

fn take_length(rest: &mut &[u8]) -> u64 {
    let first = *rest.split_off_first().unwrap();
    let (high, more) = match first {
        ..0x40 => (first, 0),
        0x40..0x80 => (first & 0x3f, 1),
        0x80 => (0, 4),
        LENGTH_64 => (0, 8),
        _ => panic!("an encoded string"),
    };
    rest.split_off(..more).unwrap().iter().fold(high.into(), |n, &byte| n << 8 | u64::from(byte))
}

fn encode(fields: &[Field]) -> Bytes {
    let field = |field: &Field| match field {
        Field::Number(n) => [&[NUMBER, LENGTH_64][..], &n.to_be_bytes()].concat(),
        Field::String(bytes) => {
            [&[STRING, LENGTH_64][..], &(bytes.len() as u64).to_be_bytes(), bytes].concat()
        }
    };
    fields.iter().flat_map(field).chain([END]).collect()
}

fn checksummed(mut bytes: Bytes) -> Bytes {
    static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
    bytes.extend(CRC.checksum(&bytes).to_le_bytes());
    bytes
}

impl Payload {
    fn of(client: &mut Client, key: &str) -> Self {
        let dump = client.call(&format!("DUMP {key}"));
        let (head, mut rest) = dump.bytes().split_at(10);
        let mut fields = vec![];
        while let opcode @ (NUMBER | STRING) = *rest.split_off_first().unwrap() {
            let length = take_length(&mut rest);
            fields.push(match opcode {
                NUMBER => Field::Number(length),
                _ => Field::String(rest.split_off(..length as usize).unwrap().into()),
            });
        }
        Self { head: head.into(), fields, rdb_version: rest[..2].into() }
    }

    fn restore(&self, body: &[u8]) -> Vec<Bytes> {
        let payload = checksummed([&self.head, body, &self.rdb_version].concat());
        [split("RESTORE target 0"), vec![payload], split("REPLACE")].concat()
    }
}

/// Changes the fields' contents, or now and then cuts their encoding short.
fn mutated(mutator: &mut Mutator, fields: &[Field]) -> Bytes {
    let mut fields = fields.to_vec();
    for _ in 0..*mutator.pick(&[1, 1, 2]) {
        let (other, at) = (mutator.pick(&fields).clone(), mutator.0.random_range(0..fields.len()));
        match (&mut fields[at], other) {
            (_, other) if mutator.0.random_ratio(1, 10) => fields.insert(at, other),
            (Field::Number(n), _) => *n = mutator.word().cast_unsigned(),
            (Field::String(bytes), Field::String(other)) => mutator.bytes(bytes, &other),
            (Field::String(bytes), Field::Number(n)) => mutator.bytes(bytes, &n.to_le_bytes()),
        }
    }
    let mut body = encode(&fields);
    if mutator.0.random_ratio(1, 10) {
        body.truncate(mutator.0.random_range(0..body.len()));
    }
    body
}

#[test]
fn a_restored_value_is_refused_or_usable() {
    let server = start("");
    let mut client = server.client();
    populate(&mut client);
    let valid: Vec<_> = KEYS[1..].iter().map(|key| Payload::of(&mut client, key)).collect();
    cases("RESTORE payloads", 2000, |mutator| {
        let payload = mutator.pick(&valid);
        let command = payload.restore(&mutated(mutator, &payload.fields));
        let _case = Case(&command);
        client.pipeline(["FLUSHALL", "SET target before"].map(String::from));
        let before = client.call("DEBUG DIGEST");
        let reply = client.call_args(&command);
        if is_error(&reply) {
            assert_eq!(reply.to_string(), "-ERR Bad data format");
            assert_eq!(client.call("DEBUG DIGEST"), before);
            client.wait_for_stat("cache_wb_backlog", 0);
        } else {
            exercise(&mut client, "target");
        }
        check_log(&server);
        !is_error(&reply)
    });
}

#[test]
fn stored_repeats_and_changes_are_refused_or_usable() {
    let server = start("");
    let mut client = server.client();
    populate(&mut client);
    let type_id = Payload::of(&mut client, "locked").head.split_off(1);
    let repeat = |db, key: &str, words: &[i64]| {
        let record = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        [Field::Number(db), Field::String(key.into()), Field::String(record)]
    };
    let (due, later) = (repeat(0, "due", &[1, 0]), repeat(1, "later", &[1, 500, 1 << 42, 500]));
    let of_tag = repeat(u64::MAX, "tag", &[1, 500]);
    let change = |db, name| repeat(db, name, &[7, 1 << 42, 500, 0]);
    let (repeats, changes) = ([due, later, of_tag], [change(0, "due"), change(u64::MAX, "tag")]);
    let distrusted = vec![Field::Number(1), Field::Number(0), Field::String(vec![7; 16])];
    let counted =
        |all: &[[Field; 3]]| [vec![Field::Number(all.len() as u64)], all.concat()].concat();
    let valid = [counted(&repeats), counted(&changes), distrusted].concat();
    cases("stored repeats and changes", 300, |mutator| {
        let body = mutated(mutator, &valid);
        let rdb = [
            &b"REDIS0009"[..],
            &[MODULE_AUX],
            &type_id,
            &[NUMBER, AFTER_KEYS],
            &body,
            &[END_OF_FILE],
        ];
        let rdb = [checksummed(rdb.concat())];
        let _case = Case(&rdb);
        fs::write(server.dir().join("dump.rdb"), &rdb[0]).unwrap();
        let loaded = !is_error(&client.call("DEBUG RELOAD NOSAVE"));
        if loaded {
            client.expect("CACHE.INVALIDATE due STALE 1h AGAIN 1h", "0");
            client.expect("DEBUG RELOAD", "OK");
        }
        check_log(&server);
        loaded
    });
}

/// Memory that is taken and given back within a command shows only in the kernel's peak.
#[test]
#[cfg(target_os = "linux")]
fn a_declared_size_takes_no_memory() {
    let server = start("cache.bloom-max-bytes 8gb");
    let peak_kb = || -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmPeak:");
        words.nth(1).unwrap().parse().unwrap()
    };
    let mut client = server.client();
    populate(&mut client);
    let valid: Vec<_> = KEYS[1..].iter().map(|key| Payload::of(&mut client, key)).collect();
    let before = peak_kb();
    // As a count of blocks, the first is 1 GiB.
    for size in [1_u64 << 24, 1 << 30] {
        for payload in &valid {
            for (at, field) in payload.fields.iter().enumerate() {
                let words = if let Field::String(bytes) = field { bytes.len() / 8 } else { 1 };
                for word in 0..words {
                    let mut fields = payload.fields.clone();
                    match &mut fields[at] {
                        Field::Number(n) => *n = size,
                        Field::String(bytes) => bytes.as_chunks_mut().0[word] = size.to_le_bytes(),
                    }
                    client.call_args(payload.restore(&encode(&fields)));
                }
            }
        }
    }
    let grown = peak_kb() - before;
    assert!(grown < 512 << 10, "the server's peak grew by {grown} kB");
}
