//! What an earlier build could do already, beside that build. `EARLIER_SO` names its library.

use std::{env, fs};

use crate::commands::{DEPTH, fill_with_tokens};
use crate::growth::bytes_per_key;
use crate::hits::{on_keys, populate};
use crate::report::{self, Report, Target::AtMost};
use crate::rig::{Meter, Rig, alternate};
use crate::support::Server;

const PEER: &str = "the earlier build";

pub fn run(_: &mut Report, meter: Meter) {
    let Some(path) = env::var_os("EARLIER_SO") else {
        return println!("\nEARLIER_SO names no earlier build to compare with.");
    };
    let path = fs::canonicalize(path).expect("EARLIER_SO");
    let earlier =
        |config: &str| Server::prepare_without_module(&format!("loadmodule {path:?}\n{config}"));
    let mut rigs = [meter.rig(Server::prepare, ""), meter.rig(earlier, "")];
    meter.comparisons("Beside an earlier build", &mut rigs[0]);
    let (rounds, count) = meter.pick((41, 32_000), (1, 8000));
    let value = "v".repeat(100);
    let logical_set = format!("CACHE.LOGICALSET entry:# {value} 1h STALE 1h");
    let set = format!("CACHE.SETJITTER string:# {value} 1h");

    rigs.iter_mut().for_each(populate);
    for (work, template, expected) in [
        ("FRESH hit", "CACHE.FRESH string:#", "v*"),
        ("FRESH hit, logical value", "CACHE.FRESH entry:#", "v*"),
        ("GETLOCK hit", "CACHE.GETLOCK string:#", "[hit v* nil]"),
        ("LOGICALGET hit", "CACHE.LOGICALGET entry:#", "[hit v* nil]"),
        ("GETLOCK WITHTTL hit", "CACHE.GETLOCK string:# WITHTTL", "[hit v* nil 3*]"),
        ("SETJITTER", &set, "3*"),
        ("LOGICALSET", &logical_set, "3*"),
    ] {
        let commands = on_keys(count, template);
        let costs = alternate(rounds, |side| rigs[side].each(&commands, DEPTH, expected));
        report::comparison(work, PEER, costs, AtMost(1.0));
    }
    for (work, gates) in
        [("Miss, then fill", ""), ("Miss, then fill, behind a gate", "k:* concurrency=100000")]
    {
        rigs.iter_mut().for_each(|rig| rig.control.configure("cache.gates", gates));
        let costs =
            alternate(rounds, |side| fill_with_tokens(&mut rigs[side], count / 4, DEPTH, &value));
        // Following each load for `CACHE.STATS`, `LOADS` and `TOP` may add a twentieth.
        report::comparison(work, PEER, costs, AtMost(1.05));
    }

    if meter == Meter::Cpu {
        let memory = |rig: &mut Rig| bytes_per_key(rig, 100_000, &[&logical_set]).round();
        let bytes = rigs.each_mut().map(memory);
        report::comparison("Memory of a logical value, bytes", PEER, bytes, AtMost(1.0));
    }
}
