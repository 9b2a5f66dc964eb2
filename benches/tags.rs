//! Tags and versions: what they add to a hit and to a key, and what an invalidation costs.

use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;

use crate::commands::DEPTH;
use crate::growth::bytes_per_key;
use crate::report::Target::AtMost;
use crate::report::{self, Report, figure};
use crate::rig::{Meter, Rig, alternate, lines, percentile};
use crate::support::Server;

const SIZES: [(&str, usize); 2] = [("100,000", 100_000), ("1M", 1_000_000)];

fn logical_set(options: &str) -> String {
    format!("CACHE.LOGICALSET product:# {} 1h STALE 1h {options}", "v".repeat(100))
}

fn flush(rig: &mut Rig) {
    rig.control.call("FLUSHALL SYNC");
    rig.control.wait_for_stat("cache_tag_sweeps_pending", 0);
}

pub fn run(_: &mut Report, meter: Meter) {
    // Callgrind is too slow for a million keys, and the count does not depend on their number.
    for &(label, keys) in meter.pick(&SIZES[..], &[("10,000", 10_000)]) {
        let mut rig = meter.rig(Server::prepare, "");
        meter.comparisons(&format!("Tags among {label} keys"), &mut rig);
        hits(&mut rig, meter, keys);
        invalidations(&mut rig, meter, keys);
    }
}

fn hits(rig: &mut Rig, meter: Meter, keys: usize) {
    let (rounds, count) = meter.pick((21, 32_000), (1, 8000));
    let string = format!("SET string:# {} EX 3600", "v".repeat(100));
    rig.populate(keys / 2, &[&string, &logical_set("TAGS 3 all ten:% one:# VERSION 7")]);
    let costs = alternate(rounds, |side| {
        let read = ["CACHE.FRESH product", "GET string"][side];
        let random = |_| format!("{read}:{}", rand::rng().random_range(0..keys / 2));
        rig.each(&lines(count, random), DEPTH, "v*")
    });
    report::comparison("FRESH hit, three tags and a version", "GET", costs, AtMost(1.3));
}

/// A tag is invalidated for the first time only once, so each round stores all the keys again.
fn invalidations(rig: &mut Rig, meter: Meter, keys: usize) {
    const CALLS: usize = 500;
    let string = format!("SET string:# {} EX 3600", "v".repeat(100));
    let mut samples = [const { Vec::new() }; 5];
    for round in 0..meter.pick(5, 1) {
        flush(rig);
        rig.populate(2 * CALLS, &[&string]);
        rig.populate(keys, &[&logical_set("TAGS 2 all ten:%")]);
        let spread = keys / 10 / CALLS;
        let calls = [
            (lines(CALLS, |n| format!("DEL string:{n}")), "1"),
            (lines(CALLS, |n| format!("CACHE.INVALIDATETAG none:{round}:{n}")), "OK"),
            (lines(CALLS, |n| format!("CACHE.INVALIDATETAG ten:{}", n * spread)), "OK"),
            (vec![format!("DEL string:{CALLS}")], "1"),
            (vec!["CACHE.INVALIDATETAG all".into()], "OK"),
        ];
        for (samples, (commands, expected)) in samples.iter_mut().zip(calls) {
            samples.push(rig.inside(&commands, expected));
            rig.control.wait_for_stat("cache_tag_sweeps_pending", 0);
        }
        rig.control.wait_for_stat("cache_tags", 0);
    }
    let [del, none, ten, one_del, all] = samples.map(|samples| percentile(samples, 50));
    for (work, peer, costs) in [
        ("Inside INVALIDATETAG of no key", "DEL", [none, del]),
        ("Inside INVALIDATETAG of ten keys", "DEL", [ten, del]),
        ("Inside one INVALIDATETAG of every key", "one DEL", [all, one_del]),
    ] {
        report::comparison(work, peer, costs, AtMost(3.0));
    }
}

/// `used_memory` once it has stopped falling. The server shrinks its own tables a little later.
fn settled_memory(rig: &mut Rig) -> i64 {
    let mut last = i64::MAX;
    loop {
        let now = rig.control.stat("used_memory");
        if now >= last {
            return now;
        }
        last = now;
        sleep(Duration::from_millis(500));
    }
}

pub fn sweep(_: &mut Report) {
    report::heading(
        "The sweep after INVALIDATETAG of every key (target: no stall over 5 ms)",
        &["Keys", "Option", "Longest stall, ms", "Sweep, s", "Memory before, kB", "After, kB"],
    );
    for (label, keys) in SIZES {
        for option in ["", "STALE 1h"] {
            let mut rig = Rig::new(Server::with("latency-tracking no"));
            let empty = settled_memory(&mut rig);
            rig.populate(keys, &[&logical_set("TAGS 2 all ten:%")]);
            let full = settled_memory(&mut rig);
            // The bystander sends this too, so that no slice of the sweep goes unseen.
            let first = format!("CACHE.INVALIDATETAG all {option}");
            let (stall, total) = rig.bystander(&first, "INFO cache", "*tag_sweeps_pending:0\r*");
            rig.control.expect("DBSIZE", &if option.is_empty() { 0 } else { keys }.to_string());
            let [before, after] =
                [full, settled_memory(&mut rig)].map(|bytes| ((bytes - empty) / 1000).to_string());
            report::row(&[label, option, &figure(stall), &figure(total / 1e3), &before, &after]);
        }
    }
}

pub fn memory(_: &mut Report) {
    let mut rig = Rig::new(Server::start());
    report::heading(
        &format!("Memory above a logical value, bytes for each key, on {}", rig.version()),
        &["Keys", "One shared tag", "Target", "In a Redis set", "A tag of its own", "A version"],
    );
    for (label, keys) in SIZES {
        let mut bytes = |options, more: &[&str]| {
            flush(&mut rig);
            bytes_per_key(&mut rig, keys, &[&[&*logical_set(options)], more].concat())
        };
        let logical = bytes("", &[]);
        let [shared, in_set, own, version] = [
            bytes("TAGS 1 all", &[]),
            bytes("", &["SADD all product:#"]),
            bytes("TAGS 1 one:#", &[]),
            bytes("VERSION 7", &[]),
        ]
        .map(|bytes| format!("{:.0}", bytes - logical));
        let target = format!("under {}", 100 + format!("product:{}", keys - 1).len());
        report::row(&[label, &shared, &target, &in_set, &own, &version]);
    }
}

pub fn history(_: &mut Report) {
    const STEP: usize = 100_000;
    let mut rig = Rig::new(Server::with("slowlog-log-slower-than 200\nslowlog-max-len 100000"));
    report::heading(
        "Invalidations of tags that no key carries (target: bounded memory)",
        &["Invalidations", "Remembered", "Memory, MB", "Slowest call, ms"],
    );
    let empty = rig.control.stat("used_memory");
    let mut done = 0;
    for (label, total) in [("100,000", 1), ("1M", 10), ("2M", 20), ("10M", 100)] {
        let slowest = rig.slowest(|rig| {
            for first in (done..total).map(|step| step * STEP) {
                let unused = |n| format!("CACHE.INVALIDATETAG unused:{}", first + n);
                rig.drive(&lines(STEP, unused), DEPTH, "OK");
            }
        });
        done = total;
        rig.control.call("SLOWLOG RESET");
        report::row(&[
            label,
            &rig.control.stat("cache_tag_history").to_string(),
            &figure((rig.control.stat("used_memory") - empty) as f64 / 1e6),
            &slowest.map_or("under 0.2".into(), figure),
        ]);
    }
}
