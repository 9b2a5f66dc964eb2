//! What many patterns in `cache.families`, and many tags on a key, add to a `FRESH` hit.

use crate::commands::DEPTH;
use crate::report::{self, Report, Target::AtMost};
use crate::rig::{Meter, Rig, alternate, lines};
use crate::support::Server;

const KEYS: usize = 2000;

pub fn run(_: &mut Report, meter: Meter) {
    let mut rig = meter.rig(Server::prepare, "");
    meter.comparisons("FRESH with patterns and tags", &mut rig);
    let (rounds, count) = meter.pick((41, 32_000), (1, 8000));
    for (hash_tag, any_tag, patterns) in
        [("", "", 1), ("", "", 16), ("", "", 256), ("{7}", "{*}", 256)]
    {
        let key = |n: usize| format!("{hash_tag}family{}:{}", n % KEYS % patterns, n % KEYS);
        store(&mut rig, KEYS, |n| (key(n), String::new()));
        let setting = lines(patterns, |n| format!("{any_tag}family{n}:*")).join(" ");
        let reads = lines(count, |n| format!("CACHE.FRESH {}", key(n)));
        let costs = alternate(rounds, |side| {
            rig.control.configure("cache.families", [&setting, ""][side]);
            // A family's first read makes its counts.
            rig.drive(&reads[..KEYS], DEPTH, "v*");
            rig.each(&reads, DEPTH, "v*")
        });
        let work = format!("{patterns} such as `{any_tag}family7:*`");
        report::comparison(&work, "no patterns", costs, AtMost(1.2));
    }

    rig.control.configure("cache.families", "");
    // Callgrind is too slow for two million tags, and the count does not depend on the keys' number.
    let keys = meter.pick(KEYS, 20);
    for tags in [100, 1000] {
        rig.control.call("FLUSHALL SYNC");
        store(&mut rig, keys, |n| (format!("simple:{n}"), String::new()));
        store(&mut rig, keys, |n| {
            let names = lines(tags, |tag| format!("{n}:{tag}")).join(" ");
            (format!("tagged:{n}"), format!("TAGS {tags} {names}"))
        });
        // So each key has to look at its tags once, which it does in the round that warms up.
        rig.control.expect("CACHE.INVALIDATETAG another", "OK");
        let reads = ["tagged", "simple"]
            .map(|family| lines(count, |n| format!("CACHE.FRESH {family}:{}", n % keys)));
        let costs = alternate(rounds, |side| rig.each(&reads[side], DEPTH, "v*"));
        report::comparison(&format!("{tags} tags of its own"), "no tags", costs, AtMost(1.5));
    }
}

/// `entry` gives each one's key and options.
fn store(rig: &mut Rig, keys: usize, entry: impl Fn(usize) -> (String, String)) {
    let value = "v".repeat(100);
    let set = |(key, options)| format!("CACHE.LOGICALSET {key} {value} 1h STALE 1h {options}");
    rig.drive(&lines(keys, |n| set(entry(n))), 1, "3*");
}
