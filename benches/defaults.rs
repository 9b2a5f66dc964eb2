//! The module as an application in transactions uses it, beside a server that has no module.

use crate::commands::{DEPTH, KEYS, fill_with_tokens, in_waves};
use crate::hits::{on_keys, populate};
use crate::report::Target::{AtMost, Unset};
use crate::report::{self, Report};
use crate::rig::{Meter, Rig, alternate, lines};
use crate::support::Server;

pub fn run(_: &mut Report, meter: Meter) {
    let mut rigs = [meter.rig(Server::prepare, ""), meter.rig(Server::prepare_without_module, "")];
    meter.comparisons("With every default and LAG in use, beside no module", &mut rigs[0]);
    let (rounds, count) = meter.pick((21, 32_000), (1, 8000));
    let value = "v".repeat(100);
    populate(&mut rigs[0]);
    rigs[0].control.lock("CACHE.GETLOCK lagging 1h LAG 1s");
    rigs[1].drive(&on_keys(KEYS, &format!("SET string:# {value} EX 3600")), DEPTH, "OK");

    let get = on_keys(count, "GET string:#");
    for (work, template, expected, target) in [
        ("FRESH hit", "CACHE.FRESH string:#", "v*", 1.2),
        ("GETLOCK hit", "CACHE.GETLOCK string:#", "[hit v* nil]", 1.25),
        ("GET of a string", "GET string:#", "v*", 1.1),
    ] {
        let sides = [(&on_keys(count, template), expected), (&get, "v*")];
        let costs = alternate(rounds, |side| rigs[side].each(sides[side].0, DEPTH, sides[side].1));
        report::comparison(work, "GET", costs, AtMost(target));
    }

    let set = on_keys(count, &format!("SET string:# {value} EX 3600"));
    let costs = alternate(rounds, |side| rigs[side].each(&set, DEPTH, "OK"));
    report::comparison("SET", "SET", costs, Unset);

    let steps = ["OPEN 0123456789abcdef 1m", "CLOSE 0123456789abcdef"];
    let change = lines(2 * KEYS, |n| format!("CACHE.INVALIDATE string:{} {}", n / 2, steps[n % 2]));
    let sides = [change, on_keys(KEYS, "DEL string:#")];
    for (depth, how) in [(DEPTH, "pipelined"), (1, "one at a time")] {
        let costs = alternate(rounds, |side| {
            let rig = &mut rigs[side];
            rig.drive(&set[..KEYS], DEPTH, "OK");
            rig.cost(KEYS, |rig| drop(rig.drive(&sides[side], depth, "*")))
        });
        report::comparison(&format!("OPEN and CLOSE, {how}"), "DEL", costs, AtMost(3.0));
    }
    for (depth, how) in [(DEPTH, "pipelined"), (1, "one at a time")] {
        let ways = [fill_with_tokens, fill_plainly];
        let costs = alternate(rounds, |side| ways[side](&mut rigs[side], count / 4, depth, &value));
        let work = format!("Miss, then fill, {how}");
        report::comparison(&work, "GET and SETEX", costs, meter.pick(AtMost(1.5), Unset));
    }
}

fn fill_plainly(rig: &mut Rig, count: usize, depth: usize, value: &str) -> f64 {
    in_waves(rig, count, |rig, keys| {
        rig.drive(&Vec::from_iter(keys.clone().map(|n| format!("GET k:{n}"))), depth, "nil");
        rig.drive(&Vec::from_iter(keys.map(|n| format!("SETEX k:{n} 3600 {value}"))), depth, "OK");
    })
}
