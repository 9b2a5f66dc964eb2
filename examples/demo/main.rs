//! `make demo`: Cacheguard in front of SQLite, beside the usual alternatives. See docs/demo.md.
//!
//! Each run starts a server of its own, prints what it measured and checks its claims. A claim is
//! about counts, never about speed, so a slow machine changes the figures but not the verdict.

mod avalanche;
mod chart;
mod churn;
mod cold_key;
mod database;
mod lag;
mod likes;
mod penetration;
mod report;
mod snapshot;
mod stampede;
#[path = "../../tests/support/mod.rs"]
mod support;
mod table;
mod trace;
mod traffic;
mod way;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use report::Claims;
use support::Server;
use trace::Trace;

const RUNS: [&str; 7] =
    ["stampede", "churn", "lag", "snapshot", "penetration", "avalanche", "likes"];

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("demo: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let words = env::args().skip(1).collect::<Vec<_>>().join(" ").to_lowercase();
    let mut names: Vec<&str> = words.split([' ', ',']).filter(|name| !name.is_empty()).collect();
    if let Some(name) = names.iter().find(|name| !RUNS.contains(name)) {
        bail!("there is no run named {name:?}; the runs are {}", RUNS.join(", "));
    }
    let trace = trace_from_environment()?;
    if names.is_empty() {
        names = if trace.is_some() { vec!["stampede"] } else { RUNS.into() };
    }
    ensure!(trace.is_none() || names.contains(&"stampede"), "only the stampede run replays TRACE");

    let start = Instant::now();
    let mut claims = Claims::default();
    for name in names {
        // Write-behind needs an AOF.
        let server = Server::with(if name == "likes" { "appendonly yes" } else { "" });
        match name {
            "stampede" => cold_key::run(&server, &mut claims)
                .and_then(|()| stampede::run(&server, trace.as_ref(), &mut claims)),
            "churn" => churn::run(&server, &mut claims),
            "lag" => lag::run(&server, &mut claims),
            "snapshot" => snapshot::run(&server, &mut claims),
            "penetration" => penetration::run(&server, &mut claims),
            "avalanche" => avalanche::run(&server, &mut claims),
            _ => likes::run(&server, &mut claims),
        }
        .with_context(|| format!("the {name} run"))?;
    }
    let Claims { checked, failed } = claims;
    ensure!(failed == 0, "{failed} of {checked} claims failed");
    println!("\nDone in {:.0?}: {checked} of {checked} claims held.", start.elapsed());
    Ok(())
}

fn trace_from_environment() -> Result<Option<Trace>> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty());
    let Some(path) = setting("TRACE") else { return Ok(None) };
    let limit = match setting("TRACE_LIMIT") {
        None => usize::MAX,
        Some(text) => (text.to_string_lossy().trim().replace([',', '_'], "").parse().ok())
            .filter(|&limit| limit > 0)
            .with_context(|| format!("TRACE_LIMIT is {text:?}; give a whole number above 0"))?,
    };
    let path = Path::new(&path);
    let column = setting("TRACE_COLUMN").map(|column| column.to_string_lossy().into_owned());
    Trace::read(path, limit, column.as_deref())
        .map(Some)
        .with_context(|| format!("TRACE {}", path.display()))
}
