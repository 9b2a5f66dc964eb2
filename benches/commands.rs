//! The cache commands beside `GET`, `SET` and Lua, in CPU time and in instructions.

use crate::report::Target::{self, AtMost, Faster};
use crate::report::{self, Report};
use crate::rig::{Rig, alternate, lines};
use crate::support::Server;

const KEYS: usize = 1000;
pub const DEPTH: usize = 32;

/// The least that a script can do: a hit is one call, and returns the bare value.
const LUA_GET_OR_LOCK: &str = "\
local value = redis.call('GET', KEYS[1])
if value then return value end
return redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0";

const LUA_FILL: &str = "\
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return redis.call('DEL', KEYS[2])";

const LUA_TOKEN: &str = "0123456789abcdef0123456789abcdef";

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

    let value = "v".repeat(100);
    let set = lines(KEYS, |n| format!("SET string:{n} {value}"));
    for (name, arguments, expected) in [("SET", value.as_str(), "OK"), ("GET", "", "v*")] {
        let commands = lines(32_000, |n| format!("{name} string:{} {arguments}", n % KEYS));
        // A new server each time, as its random hash seed alone moves the count by 1%.
        let costs = alternate(9, |side| {
            let prepare = [Server::prepare, Server::prepare_without_module][side];
            let mut rig = Rig::under_callgrind(prepare("hz 1"));
            rig.drive(&set, DEPTH, "OK");
            rig.drive(&commands[..4 * KEYS], DEPTH, expected);
            rig.each(&commands, DEPTH, expected)
        });
        report::comparison(
            &format!("{name} with the module loaded"),
            "without it",
            costs,
            AtMost(1.01),
        );
    }
}

fn compare(
    rig: &mut Rig,
    rounds: usize,
    count: usize,
    mut show: impl FnMut(&str, &str, [f64; 2], Target),
) {
    let value = "v".repeat(100);
    let on_keys = |template: &str| lines(count, |n| template.replace('#', &(n % KEYS).to_string()));
    rig.drive(&on_keys(&format!("SET string:# {value} EX 3600"))[..KEYS], DEPTH, "OK");
    rig.drive(
        &on_keys(&format!("CACHE.LOGICALSET entry:# {value} 1h STALE 1h"))[..KEYS],
        DEPTH,
        "3*",
    );
    let lua = load(rig, LUA_GET_OR_LOCK);

    let hit = "[hit v* nil]";
    let reads = [
        (on_keys("CACHE.GETLOCK string:#"), hit),
        (on_keys("CACHE.LOGICALGET entry:#"), hit),
        (on_keys("GET string:#"), "v*"),
        (on_keys(&format!("EVALSHA {lua} 2 string:# lock:# {LUA_TOKEN} 3000")), "v*"),
        (on_keys("CACHE.GETLOCK string:# 3s WAIT 1s"), hit),
    ];
    let [getlock, logical, get, script, waiting] =
        alternate(rounds, |side| rig.each(&reads[side].0, DEPTH, reads[side].1));
    show("GETLOCK hit, pipelined", "GET", [getlock, get], AtMost(1.35));
    show("LOGICALGET hit, pipelined", "GET", [logical, get], AtMost(1.35));
    show("GETLOCK 3s WAIT 1s hit, pipelined", "GET", [waiting, get], AtMost(1.35));
    show("GETLOCK hit, pipelined", "Lua", [getlock, script], Faster(3.5));
    show("LOGICALGET hit, pipelined", "Lua", [logical, script], Faster(3.5));

    let [getlock, logical, get] =
        alternate(rounds, |side| rig.each(&reads[side].0[..count / 4], 1, reads[side].1));
    show("GETLOCK hit, not pipelined", "GET", [getlock, get], AtMost(1.05));
    show("LOGICALGET hit, not pipelined", "GET", [logical, get], AtMost(1.05));

    let hundred =
        |first| (first..first + 100).map(|n| format!(" string:{}", n % KEYS)).collect::<String>();
    let batches = lines(count / 100, |n| format!("CACHE.MGETLOCK{}", hundred(n * 100)));
    let costs = alternate(rounds, |side| match side {
        0 => rig.each(&batches, 1, "[[hit v*") / 100.0,
        _ => rig.each(&reads[2].0, DEPTH, "v*"),
    });
    show("MGETLOCK of 100 hits, per key", "pipelined GET", costs, Faster(1.0));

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
}

fn load(rig: &mut Rig, script: &str) -> String {
    rig.control.call_args(["SCRIPT", "LOAD", script]).text()
}

/// The cost of the two commands together: ours, and Lua's.
pub fn miss_then_fill(rig: &mut Rig, rounds: usize, count: usize, value: &str) -> [f64; 2] {
    // A wave at a time, so that few locks are held at once, as in a running system.
    const WAVE: usize = 1600;
    let (lock, fill) = (load(rig, LUA_GET_OR_LOCK), load(rig, LUA_FILL));
    alternate(rounds, |side| {
        rig.control.call("FLUSHALL SYNC");
        rig.cost(count, |rig| {
            for first in (0..count).step_by(WAVE) {
                let wave = |line: &dyn Fn(usize) -> String| {
                    (first..count.min(first + WAVE)).map(line).collect::<Vec<_>>()
                };
                if side == 0 {
                    let answers = rig.drive(
                        &wave(&|n| format!("CACHE.GETLOCK k:{n} 1h")),
                        DEPTH,
                        "[miss nil <token>]",
                    );
                    let fills = wave(&|n| {
                        format!(
                            "CACHE.SETJITTER k:{n} {value} 3600 TOKEN {}",
                            answers[n - first][2]
                        )
                    });
                    rig.drive(&fills, DEPTH, "3*");
                } else {
                    rig.drive(
                        &wave(&|n| format!("EVALSHA {lock} 2 k:{n} lock:{n} {LUA_TOKEN} 3600000")),
                        DEPTH,
                        "1",
                    );
                    rig.drive(
                        &wave(&|n| {
                            format!("EVALSHA {fill} 2 k:{n} lock:{n} {LUA_TOKEN} {value} 3600000")
                        }),
                        DEPTH,
                        "1",
                    );
                }
            }
        })
    })
}
