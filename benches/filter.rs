//! The filter's commands, beside RedisBloom's when `REDISBLOOM_SO` names its library.

use std::env;

use crate::commands::DEPTH;
use crate::report::Target::Faster;
use crate::report::{self, Report};
use crate::rig::{Rig, alternate, lines};
use crate::support::{Reply, Server};

const PREFIXES: [&str; 2] = ["CACHE.BF", "BF"];
const ROUNDS: usize = 9;

pub fn run(report: &mut Report) {
    let peer = env::var("REDISBLOOM_SO").ok();
    let mut rig = Rig::new(Server::with(
        &peer.as_ref().map_or(String::new(), |path| format!("loadmodule {path:?}")),
    ));
    let title = format!("Filter commands, ns for each item, on {}", rig.version());
    match peer {
        Some(_) => report::comparisons(&title),
        None => {
            report::heading(&format!("{title} (REDISBLOOM_SO adds RedisBloom)"), &["Work", "Ours"])
        }
    }
    let mut contest =
        |rig: &mut Rig, work: &str, target, measure: &mut dyn FnMut(&mut Rig, usize) -> f64| {
            match peer {
                Some(_) => report.headline(
                    work,
                    "RedisBloom",
                    alternate(ROUNDS, |side| measure(rig, side)),
                    Faster(target),
                ),
                None => report::row(&[
                    work,
                    &report::figure(alternate::<1>(ROUNDS, |side| measure(rig, side))[0]),
                ]),
            }
        };
    for (size, capacity, [add_target, exists_target]) in
        [("1M", 1_000_000, [2.4, 1.6]), ("100M", 100_000_000, [3.0, 3.5])]
    {
        // Adds are timed on the way to capacity, and lookups once it is reached.
        let step = (capacity / 25).min(400_000);
        let mut added = [0; 2];
        for (side, prefix) in PREFIXES.iter().enumerate().take(1 + usize::from(peer.is_some())) {
            rig.control.call(&format!("DEL {prefix}"));
            rig.control
                .expect(&format!("{prefix}.RESERVE {prefix} 0.01 {capacity} NONSCALING"), "OK");
            while added[side] < capacity - 2 * step * (ROUNDS + 1) {
                batches(&mut rig, side, "MADD", &mut added[side], step);
            }
        }
        contest(&mut rig, &format!("MADD of 100, {size} items"), add_target, &mut |rig, side| {
            batches(rig, side, "MADD", &mut added[side], step)
        });
        contest(&mut rig, &format!("ADD, {size} items"), 1.0, &mut |rig, side| {
            singles(rig, side, "ADD", &mut added[side], step)
        });
        for (kind, first) in [("present", 0), ("absent", capacity)] {
            let mut next = [first; 2];
            contest(
                &mut rig,
                &format!("MEXISTS of 100 {kind}, {size} items"),
                exists_target,
                &mut |rig, side| batches(rig, side, "MEXISTS", &mut next[side], step),
            );
        }
        let mut next = [capacity / 2; 2];
        contest(&mut rig, &format!("EXISTS, {size} items"), 1.0, &mut |rig, side| {
            singles(rig, side, "EXISTS", &mut next[side], step)
        });
    }
}

/// Command time for each of the next `count` items.
fn batches(rig: &mut Rig, side: usize, verb: &str, next: &mut usize, count: usize) -> f64 {
    let (prefix, first) = (PREFIXES[side], std::mem::replace(next, *next + count));
    let hundred = |first| (first..first + 100).map(|n| format!(" user:{n}")).collect::<String>();
    let commands =
        lines(count / 100, |n| format!("{prefix}.{verb} {prefix}{}", hundred(first + n * 100)));
    let mut replies = vec![];
    let time = rig
        .command_time(&format!("{prefix}.{verb}"), |rig| replies = rig.drive(&commands, 1, "[*"));
    let ones = replies.iter().flat_map(Reply::items).map(Reply::int).sum::<i64>() as usize;
    assert!(ones < count / 50 || ones > count - count / 50, "{ones} of {count} answered 1");
    time / count as f64
}

/// Server CPU for each of the next `count` items, pipelined. One is too quick for the server's timer.
fn singles(rig: &mut Rig, side: usize, verb: &str, next: &mut usize, count: usize) -> f64 {
    let (prefix, first) = (PREFIXES[side], std::mem::replace(next, *next + count));
    rig.each(&lines(count, |n| format!("{prefix}.{verb} {prefix} user:{}", first + n)), DEPTH, "*")
}
