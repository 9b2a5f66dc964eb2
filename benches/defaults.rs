//! The module as an application in transactions uses it, beside a server that has no module.

use crate::commands::{DEPTH, KEYS, fill_with_tokens, in_waves};
use crate::hits::{on_keys, populate};
use crate::report::Target::{self, AtMost, Unset};
use crate::report::{self, Report};
use crate::rig::{Meter, Rig, alternate, lines, percentile};
use crate::support::Server;

/// The work, its peer, their costs and the target.
type Row = (String, &'static str, [f64; 2], Target);

pub fn run(_: &mut Report, meter: Meter) {
    // A server's random hash seed alone moves its instructions by 2%, so take the median of several.
    let runs = Vec::from_iter((0..meter.pick(1, 7)).map(|run| measure(meter, run == 0)));
    for (row, (work, peer, _, target)) in runs[0].iter().enumerate() {
        let median = |side: usize| percentile(runs.iter().map(|it| it[row].2[side]).collect(), 50);
        report::comparison(work, peer, [0, 1].map(median), *target);
    }
}

fn measure(meter: Meter, is_first: bool) -> Vec<Row> {
    let mut rigs = [meter.rig(Server::prepare, ""), meter.rig(Server::prepare_without_module, "")];
    if is_first {
        meter.comparisons("With every default and LAG in use, beside no module", &mut rigs[0]);
    }
    let (rounds, count) = meter.pick((21, 32_000), (1, 4000));
    let value = "v".repeat(100);
    let set = on_keys(count, &format!("SET string:# {value} EX 3600"));
    populate(&mut rigs[0]);
    rigs[0].control.lock("CACHE.GETLOCK lagging 1h LAG 1s");

    let costs = alternate(rounds, |side| rigs[side].each(&set, DEPTH, "OK"));
    let mut rows = vec![("SET".into(), "SET", costs, Unset)];
    let get = on_keys(count, "GET string:#");
    for (work, template, expected, target) in [
        ("FRESH hit", "CACHE.FRESH string:#", "v*", meter.pick(Unset, AtMost(1.2))),
        ("GETLOCK hit", "CACHE.GETLOCK string:#", "[hit v* nil]", AtMost(1.25)),
        ("GET of a string", "GET string:#", "v*", meter.pick(Unset, AtMost(1.1))),
    ] {
        let sides = [(&on_keys(count, template), expected), (&get, "v*")];
        let costs = alternate(rounds, |side| rigs[side].each(sides[side].0, DEPTH, sides[side].1));
        rows.push((work.into(), "GET", costs, target));
    }

    let steps = ["OPEN 0123456789abcdef 1m", "CLOSE 0123456789abcdef"];
    let change = lines(2 * KEYS, |n| format!("CACHE.INVALIDATE string:{} {}", n / 2, steps[n % 2]));
    let sides = [change, on_keys(KEYS, "DEL string:#")];
    // Instructions leave out the system calls, which are what pipelining saves.
    for (depth, how) in
        [(DEPTH, "pipelined"), (1, "one at a time")].into_iter().take(meter.pick(2, 1))
    {
        let costs = alternate(rounds, |side| {
            rigs[side].drive(&set[..KEYS], DEPTH, "OK");
            rigs[side].cost(KEYS, |rig| drop(rig.drive(&sides[side], depth, "*")))
        });
        rows.push((format!("OPEN and CLOSE, {how}"), "DEL", costs, AtMost(3.0)));
        let ways = [fill_with_tokens, fill_plainly];
        let costs = alternate(rounds, |side| ways[side](&mut rigs[side], count / 4, depth, &value));
        let target = meter.pick(AtMost(1.5), Unset);
        rows.push((format!("Miss, then fill, {how}"), "GET and SETEX", costs, target));
    }
    rows
}

fn fill_plainly(rig: &mut Rig, count: usize, depth: usize, value: &str) -> f64 {
    in_waves(rig, count, |rig, keys| {
        rig.drive(&Vec::from_iter(keys.clone().map(|n| format!("GET k:{n}"))), depth, "nil");
        rig.drive(&Vec::from_iter(keys.map(|n| format!("SETEX k:{n} 3600 {value}"))), depth, "OK");
    })
}
