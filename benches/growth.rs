//! How cost grows with the size of a value, the number of keys and a queue's backlog.

use rand::RngExt;

use crate::commands::{DEPTH, miss_then_fill};
use crate::report::{self, Report, figure};
use crate::rig::{Rig, alternate, expand, lines};
use crate::support::Server;

const ROUNDS: usize = 5;

/// The memory that the templates of [`expand`] take, for each number.
pub fn bytes_per_key(rig: &mut Rig, keys: usize, templates: &[&str]) -> f64 {
    rig.control.all(["FLUSHALL SYNC", "CONFIG RESETSTAT"]);
    let before = rig.control.stat("used_memory");
    // One connection sends them all, as the buffers of many would be counted too.
    rig.control.pipeline(expand(keys, templates));
    rig.control.expect("INFO errorstats", "# Errorstats\r\n");
    (rig.control.stat("used_memory") - before) as f64 / keys as f64
}

pub fn memory(_: &mut Report) {
    let mut rig = Rig::new(Server::start());
    let value = "v".repeat(100);
    let [entry, string] =
        [("CACHE.LOGICALSET", "1h STALE 1h"), ("SET", "EX 3600")].map(|(command, expiry)| {
            bytes_per_key(&mut rig, 200_000, &[&format!("{command} product:# {value} {expiry}")])
        });
    let title = format!("Memory of a key with a 100-byte value, bytes, on {}", rig.version());
    report::heading(&title, &["Logical entry", "String with a ttl", "Difference", "Target"]);
    report::row(&[&figure(entry), &figure(string), &figure(entry - string), "at most 48"]);
}

/// Stores `keys` strings and as many entries.
fn populate(rig: &mut Rig, keys: usize, value: &str) {
    const SCRIPT: &str = "for n = ARGV[1], ARGV[2] do
        redis.call('SET', 'string:' .. n, ARGV[3], 'EX', 3600)
        redis.call('CACHE.LOGICALSET', 'entry:' .. n, ARGV[3], '1h', 'STALE', '1h')
    end";
    rig.control.call("FLUSHALL SYNC");
    for first in (0..keys).step_by(100_000) {
        let range = [first, keys.min(first + 100_000) - 1].map(|n| n.to_string());
        assert!(
            rig.control
                .call_args(["EVAL", SCRIPT, "0", &range[0], &range[1], value])
                .matches("nil")
        );
    }
}

/// `GET`, `GETLOCK` and `LOGICALGET` of random keys.
fn hits(rig: &mut Rig, keys: usize, count: usize, depth: usize) -> [f64; 3] {
    let reads = [
        ("GET string", "v*"),
        ("CACHE.GETLOCK string", "[hit*"),
        ("CACHE.LOGICALGET entry", "[hit*"),
    ];
    alternate(ROUNDS, |side| {
        let commands =
            lines(count, |_| format!("{}:{}", reads[side].0, rand::rng().random_range(0..keys)));
        rig.each(&commands, depth, reads[side].1)
    })
}

pub fn run(_: &mut Report) {
    let mut rig = Rig::new(Server::start());
    let columns =
        ["Value", "GET", "GETLOCK hit", "LOGICALGET hit", "Miss, then fill", "The same in Lua"];
    report::heading("Growth with the value, server CPU ns", &columns);
    for (label, size) in [("10 B", 10), ("1 kB", 1000), ("100 kB", 100_000), ("1 MB", 1_000_000)] {
        let (value, count) = ("v".repeat(size), (200_000_000 / size).min(80_000));
        populate(&mut rig, 100, &value);
        let hits = hits(&mut rig, 100, count, if size > 1000 { 1 } else { DEPTH });
        let fills = miss_then_fill(&mut rig, ROUNDS, count / 2, &value);
        report::row(&[&[label.into()][..], &hits.map(figure), &fills.map(figure)].concat());
    }
    report::heading(
        "Growth with the keyspace, server CPU ns",
        &["Keys", "GET", "GETLOCK hit", "LOGICALGET hit"],
    );
    for (label, keys) in [("100,000", 100_000), ("1M", 1_000_000), ("10M", 10_000_000)] {
        populate(&mut rig, keys / 2, &"v".repeat(100));
        report::row(
            &[&[label.into()][..], &hits(&mut rig, keys / 2, 160_000, DEPTH).map(figure)].concat(),
        );
    }
}

pub fn queue(_: &mut Report) {
    const SAMPLE: usize = 20_000;
    let mut rig = Rig::new(Server::start());
    report::heading(
        "Write-behind, server CPU ns for each key",
        &["Dirty keys", "Write", "Claim, by 100", "Acknowledge, by 100"],
    );
    for (label, keys) in [("100,000", 100_000), ("1M", 1_000_000)] {
        rig.control.call("FLUSHALL SYNC");
        // Scattered, so that neither the order of names nor the processor's cache helps.
        let write = |n: usize| format!("CACHE.WBSET q post:{} 1", n * 7919 % keys);
        rig.drive(&lines(keys, write), DEPTH, "OK");
        let mut samples = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let mut claims = vec![];
            let claim = |rig: &mut Rig| {
                claims = rig.drive(
                    &lines(SAMPLE / 100, |_| "CACHE.WBCLAIM q 100 1h".into()),
                    1,
                    "[[post*",
                )
            };
            samples[1].push(rig.cost(SAMPLE, claim));
            let pairs = |n: usize| {
                claims[n]
                    .items()
                    .iter()
                    .map(|item| format!(" {} {}", item[0], item[2]))
                    .collect::<String>()
            };
            samples[2].push(
                rig.each(
                    &lines(claims.len(), |n| format!("CACHE.WBACK q 1h{}", pairs(n))),
                    1,
                    "100",
                ) / 100.0,
            );
            let again =
                lines(SAMPLE, |n| format!("CACHE.WBSET q {} 2", claims[n / 100][n % 100][0]));
            samples[0].push(rig.each(&again, DEPTH, "OK"));
        }
        report::row(
            &[
                &[label.into()][..],
                &samples.map(|samples| figure(crate::rig::percentile(samples, 50))),
            ]
            .concat(),
        );
    }
}
