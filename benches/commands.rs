//! Writes and fills beside `SET` and Lua, in CPU time and in instructions.

use std::ops::Range;

use crate::hits::populate;
use crate::report::Target::{self, AtMost, Faster, Unset};
use crate::report::{self, Report};
use crate::rig::{Rig, alternate, lines};
use crate::support::Server;

pub const KEYS: usize = 1000;
pub const DEPTH: usize = 32;

/// The least that a script can do: a hit is one call, and returns the bare value.
pub const LUA_GET_OR_LOCK: &str = "\
local value = redis.call('GET', KEYS[1])
if value then return value end
return redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0";

const LUA_FILL: &str = "\
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return redis.call('DEL', KEYS[2])";

pub const LUA_TOKEN: &str = "0123456789abcdef0123456789abcdef";

pub fn time(report: &mut Report) {
    let mut rig = Rig::new(Server::start());
    report::comparisons(&format!("Server CPU, ns for each operation, on {}", rig.version()));
    compare(&mut rig, 101, 32_000, |work, peer, costs, target| {
        report.headline(work, peer, costs, target)
    });
}

pub fn instructions(_: &mut Report) {
    let mut rig = Rig::under_callgrind(Server::prepare("hz 1"));
    report::comparisons(&format!("Instructions for each operation, on {}", rig.version()));
    compare(&mut rig, 1, 16_000, report::comparison);
}

fn compare(
    rig: &mut Rig,
    rounds: usize,
    count: usize,
    mut show: impl FnMut(&str, &str, [f64; 2], Target),
) {
    let value = "v".repeat(100);
    populate(rig);

    // Each pass over the keys makes their values longer by `step`, around 100 bytes.
    for (work, keys, step) in [
        ("SETJITTER over a string of the same length", KEYS, 0),
        ("SETJITTER over one of another length", KEYS, 1),
        ("SETJITTER of a new key", count, 0),
    ] {
        let length = |n: usize| 100 + n / KEYS * step - count / KEYS / 2 * step;
        let pair = |n| format!("string:{} {}", n % keys, "v".repeat(length(n)));
        let writes = [
            (lines(count, |n| format!("CACHE.SETJITTER {} 3600", pair(n))), "3*"),
            (lines(count, |n| format!("SET {} EX 3600", pair(n))), "OK"),
        ];
        let costs = alternate(rounds, |side| {
            if keys == count {
                rig.control.call("FLUSHALL SYNC");
            }
            rig.each(&writes[side].0, DEPTH, writes[side].1)
        });
        show(work, "SET EX", costs, AtMost(1.3));
    }

    show("Miss, then fill", "Lua", miss_then_fill(rig, rounds, count / 4, &value), Faster(2.5));
    if rig.server.has_ifeq() {
        let ways = [fill_with_tokens, fill_with_lease];
        let costs = alternate(rounds, |side| ways[side](rig, count / 4, DEPTH, &value));
        show("Miss, then fill", "a lease of SET NX and SET IFEQ", costs, Unset);
    } else {
        println!("| Miss, then fill | no lease: this server has no SET IFEQ |");
    }
}

pub fn load(rig: &mut Rig, script: &str) -> String {
    rig.control.call_args(["SCRIPT", "LOAD", script]).text()
}

/// The cost of the two commands together: ours, and Lua's.
pub fn miss_then_fill(rig: &mut Rig, rounds: usize, count: usize, value: &str) -> [f64; 2] {
    alternate(rounds, |side| [fill_with_tokens, fill_in_lua][side](rig, count, DEPTH, value))
}

pub fn fill_with_tokens(rig: &mut Rig, count: usize, depth: usize, value: &str) -> f64 {
    in_waves(rig, count, |rig, keys| {
        let reads: Vec<_> = keys.clone().map(|n| format!("CACHE.GETLOCK k:{n} 1h")).collect();
        let answers = rig.drive(&reads, depth, "[miss nil <token>]");
        let fills = keys
            .zip(answers)
            .map(|(n, answer)| format!("CACHE.SETJITTER k:{n} {value} 3600 TOKEN {}", answer[2]));
        rig.drive(&Vec::from_iter(fills), depth, "3*");
    })
}

/// What needs no module. Its hit is a plain `GET`.
fn fill_with_lease(rig: &mut Rig, count: usize, depth: usize, value: &str) -> f64 {
    in_waves(rig, count, |rig, keys| {
        let takes = keys.clone().map(|n| format!("SET k:{n} lease:{LUA_TOKEN} NX GET EX 3600"));
        rig.drive(&Vec::from_iter(takes), depth, "nil");
        let fills = keys.map(|n| format!("SET k:{n} {value} IFEQ lease:{LUA_TOKEN} EX 3600"));
        rig.drive(&Vec::from_iter(fills), depth, "OK");
    })
}

fn fill_in_lua(rig: &mut Rig, count: usize, depth: usize, value: &str) -> f64 {
    let steps = [(load(rig, LUA_GET_OR_LOCK), ""), (load(rig, LUA_FILL), value)];
    in_waves(rig, count, |rig, keys| {
        for (script, value) in &steps {
            let call = |n| format!("EVALSHA {script} 2 k:{n} lock:{n} {LUA_TOKEN} {value} 3600000");
            rig.drive(&Vec::from_iter(keys.clone().map(call)), depth, "1");
        }
    })
}

/// Works on a wave of new keys at a time, so that few locks are held at once, as in a running system.
pub fn in_waves(rig: &mut Rig, count: usize, work: impl Fn(&mut Rig, Range<usize>)) -> f64 {
    const WAVE: usize = 1600;
    rig.control.call("FLUSHALL SYNC");
    rig.cost(count, |rig| {
        (0..count).step_by(WAVE).for_each(|first| work(rig, first..count.min(first + WAVE)));
    })
}
