//! `make bench`: Cacheguard beside its peers. `docs/performance.md` has the method and the results.

#[path = "../tests/support/mod.rs"]
mod support;

mod admission;
mod commands;
mod defaults;
mod earlier;
mod filter;
mod filter_core;
mod fresh;
mod growth;
mod hits;
mod observe;
mod queue_stalls;
mod report;
mod rig;
mod stalls;
mod tags;
mod waiters;

use std::process::ExitCode;
use std::{env, fs};

use report::Report;
use rig::Meter::{Cpu, Instructions};

type Part = (&'static str, fn(&mut Report));

const PARTS: &[Part] = &[
    ("hits", |report| hits::run(report, Cpu)),
    ("hits-instructions", |report| hits::run(report, Instructions)),
    ("fresh", |report| fresh::run(report, Cpu)),
    ("fresh-instructions", |report| fresh::run(report, Instructions)),
    ("defaults", |report| defaults::run(report, Cpu)),
    ("defaults-instructions", |report| defaults::run(report, Instructions)),
    ("commands", commands::time),
    ("instructions", commands::instructions),
    ("earlier", |report| earlier::run(report, Cpu)),
    ("earlier-instructions", |report| earlier::run(report, Instructions)),
    ("admission", admission::run),
    ("tags", |report| tags::run(report, Cpu)),
    ("tags-instructions", |report| tags::run(report, Instructions)),
    ("sweep", tags::sweep),
    ("tag-memory", tags::memory),
    ("tag-history", tags::history),
    ("observe", observe::run),
    ("waiters", waiters::run),
    ("memory", growth::memory),
    ("filter", filter::run),
    ("filter-core", filter_core::run),
    ("growth", growth::run),
    ("queue", growth::queue),
    ("stalls", stalls::run),
    ("queue-stalls", queue_stalls::run),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let names: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no part {unknown:?}. The parts are: {}.", names.join(", "));
        return ExitCode::FAILURE;
    }
    let mut report = Report::default();
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            run(&mut report);
        }
    }
    if let Some(path) = env::var_os("CHART") {
        fs::write(path, report.chart()).expect("writing the chart");
    }
    ExitCode::SUCCESS
}
