//! A hit, by each command and with each option, beside `GET` and Lua.

use crate::commands::{DEPTH, KEYS, LUA_GET_OR_LOCK, LUA_TOKEN, load};
use crate::report::Report;
use crate::report::Target::{AtMost, Faster, Unset};
use crate::rig::{Meter, Rig, alternate, lines};
use crate::support::Server;

const HIT: &str = "[hit v* nil]";

pub fn run(report: &mut Report, meter: Meter) {
    let mut rig = meter.rig(Server::prepare, "");
    meter.comparisons("Hits", &mut rig);
    let (rounds, count) = meter.pick((41, 32_000), (1, 8000));
    populate(&mut rig);
    let mut show = |work: &str, peer, costs, target| meter.show(report, work, peer, costs, target);

    let lua = load(&mut rig, LUA_GET_OR_LOCK);
    let reads = [
        ("GET string:#", "v*"),
        (&*format!("EVALSHA {lua} 2 string:# lock:# {LUA_TOKEN} 3000"), "v*"),
        ("CACHE.FRESH string:#", "v*"),
        ("CACHE.FRESH entry:#", "v*"),
        ("CACHE.GETLOCK string:#", HIT),
        ("CACHE.LOGICALGET entry:#", HIT),
        ("CACHE.GETLOCK string:# WITHTTL", "[hit v* nil 3*]"),
        ("CACHE.LOGICALGET entry:# WITHTTL", "[hit v* nil 3*]"),
    ]
    .map(|(template, expected)| (on_keys(count, template), expected));
    let [get, script, fresh, fresh_entry, getlock, logical, getlock_ttl, logical_ttl] =
        alternate(rounds, |side| rig.each(&reads[side].0, DEPTH, reads[side].1));
    let with_ttl = AtMost(if rig.server.version().0 < 8 { 1.6 } else { 1.5 });
    show("FRESH hit", "GET", [fresh, get], AtMost(1.2));
    show("FRESH hit, logical value", "GET", [fresh_entry, get], AtMost(1.2));
    show("GETLOCK hit", "GET", [getlock, get], AtMost(1.25));
    show("LOGICALGET hit", "GET", [logical, get], AtMost(1.35));
    show("GETLOCK WITHTTL hit", "GET", [getlock_ttl, get], with_ttl);
    show("LOGICALGET WITHTTL hit", "GET", [logical_ttl, get], with_ttl);
    show("FRESH hit", "Lua", [fresh, script], Faster(3.5));
    show("GETLOCK hit", "Lua", [getlock, script], Faster(3.5));
    show("LOGICALGET hit", "Lua", [logical, script], Faster(3.5));

    let singly = [0, 2, 4, 5].map(|read| (&reads[read].0[..count / 4], reads[read].1));
    let [get, fresh, getlock, logical] =
        alternate(rounds, |side| rig.each(singly[side].0, 1, singly[side].1));
    for (command, cost) in [("FRESH", fresh), ("GETLOCK", getlock), ("LOGICALGET", logical)] {
        show(
            &format!("{command} hit, not pipelined"),
            "GET",
            [cost, get],
            meter.pick(AtMost(1.05), Unset),
        );
    }

    let hundred =
        |first| (first..first + 100).map(|n| format!(" string:{}", n % KEYS)).collect::<String>();
    let batches = lines(count / 100, |n| format!("CACHE.MGETLOCK{}", hundred(n * 100)));
    let costs = alternate(rounds, |side| match side {
        0 => rig.each(&batches, 1, "[[hit v*") / 100.0,
        _ => rig.each(&reads[0].0, DEPTH, "v*"),
    });
    show("MGETLOCK of 100 hits, per key", "GET", costs, Faster(1.0));
    let batches = ["CACHE.MFRESH", "MGET"]
        .map(|command| lines(count / 100, |n| format!("{command}{}", hundred(n * 100))));
    let costs = alternate(rounds, |side| rig.each(&batches[side], 1, "[v*") / 100.0);
    show("MFRESH of 100 hits, per key", "MGET", costs, Unset);

    options(&mut rig, rounds, count);
}

/// Each further argument costs the server something to read, whatever the module then does with it.
fn options(rig: &mut Rig, rounds: usize, count: usize) {
    const READS: [(&str, &str, &str); 7] = [
        ("GET", "", "v*"),
        ("CACHE.FRESH", "5s", "v*"),
        ("CACHE.GETLOCK", "EARLY 5s", HIT),
        ("CACHE.GETLOCK", "BATCH 0123456789abcdef", HIT),
        ("CACHE.GETLOCK", "WAIT 1s", HIT),
        ("CACHE.GETLOCK", "3s WAIT 1s", HIT),
        ("CACHE.GETLOCK", "3s WAIT 1s EARLY 5s BATCH 0123456789abcdef WITHTTL", "[hit v* nil 3*]"),
    ];
    let commands =
        READS.map(|(command, options, _)| on_keys(count, &format!("{command} string:# {options}")));
    let costs: [f64; READS.len()] =
        alternate(rounds, |side| rig.each(&commands[side], DEPTH, READS[side].2));
    for ((command, options, _), cost) in READS.into_iter().zip(costs).skip(1) {
        let work = format!("{} key {options}", command.trim_start_matches("CACHE."));
        crate::report::comparison(&work, "GET", [cost, costs[0]], Unset);
    }
}

/// Stores the strings and the logical values that the hits read.
pub fn populate(rig: &mut Rig) {
    let value = "v".repeat(100);
    rig.drive(&on_keys(KEYS, &format!("SET string:# {value} EX 3600")), DEPTH, "OK");
    let logical = format!("CACHE.LOGICALSET entry:# {value} 1h STALE 1h");
    rig.drive(&on_keys(KEYS, &logical), DEPTH, "3*");
}

/// `count` commands, with each key's number in turn for `#`.
pub fn on_keys(count: usize, template: &str) -> Vec<String> {
    lines(count, |n| template.replace('#', &(n % KEYS).to_string()))
}
