//! Readers and writers race on the same keys. Every writer updates its row, then sends plain `DEL`.
//!
//! A read is old if it began after a writer's `DEL` had been answered, and returned a version
//! older than that writer's. A read that merely overlaps a write may return either version.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::Result;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redis::Commands;

use crate::chart;
use crate::database::{Database, key};
use crate::report::{Claims, count, millis, percentile, seconds, table};
use crate::support::Server;
use crate::trace::Trace;
use crate::way::{self, Read};

const CONNECTIONS: usize = 64;
const QUERY: Duration = Duration::from_millis(10);
const WRITE_PERCENT: u32 = 1;
/// A connection takes this many accesses in a row. Neighbours in a real trace often come from one
/// request, and dealing them to different connections would invent stampedes.
const BURST: usize = 50;

#[derive(Clone, Copy)]
enum Access {
    Read(u32),
    Write(u32),
}

#[derive(Default)]
struct Outcome {
    queries: usize,
    old: usize,
    latencies: Vec<Duration>,
    elapsed: Duration,
}

pub fn run(server: &Server, given: Option<&Trace>, claims: &mut Claims) -> Result<()> {
    let generated = Trace::zipf(60_000, 1000);
    let trace = given.unwrap_or(&generated);
    let mut rng = StdRng::seed_from_u64(2);
    let access = |&id| {
        if rng.random_ratio(WRITE_PERCENT, 100) { Access::Write(id) } else { Access::Read(id) }
    };
    let accesses: Vec<Access> = trace.ids.iter().map(access).collect();
    println!(
        "\nRacing writers: {} {} accesses to {} keys, {WRITE_PERCENT}% of them writes,\n\
         from {CONNECTIONS} connections, and a query that takes {QUERY:?}",
        count(accesses.len()),
        if given.is_some() { "traced" } else { "skewed" },
        count(trace.keys as usize),
    );

    let ways =
        way::compare(server, |name, read| replay(server, name, read, &accesses, trace.keys))?;
    table(
        &way::NAMES,
        &ways,
        &[
            ("reads", |o| count(o.latencies.len())),
            ("database queries", |o| count(o.queries)),
            ("old reads", |o| count(o.old)),
            ("read latency, p50", |o| millis(percentile(&o.latencies, 50.0))),
            ("read latency, p99", |o| millis(percentile(&o.latencies, 99.0))),
            ("read latency, p99.9", |o| millis(percentile(&o.latencies, 99.9))),
            ("time for the whole load", |o| seconds(o.elapsed)),
        ],
    );
    if let Some(path) = env::var_os("CHART") {
        let p99 = |o: &Outcome| percentile(&o.latencies, 99.0).as_millis() as usize;
        let panels = [
            ("Database queries", ways.each_ref().map(|o| o.queries)),
            ("Old rows served", ways.each_ref().map(|o| o.old)),
            ("Read latency at p99, ms", ways.each_ref().map(p99)),
        ];
        fs::write(path, chart::draw(way::NAMES, &panels))?;
    }
    let [plain, .., cacheguard] = &ways;
    claims.check("Cacheguard served no old read", cacheguard.old == 0);
    // Somebody's trace may well hold no race at all.
    if given.is_none() {
        claims.check("the same load does give GET/SETEX old reads", plain.old > 0);
    }
    Ok(())
}

fn replay(
    server: &Server,
    name: &str,
    read: Read,
    accesses: &[Access],
    keys: u32,
) -> Result<Outcome> {
    println!("  {name}");
    server.client().expect("FLUSHALL", "OK");
    let database = Database::new(keys, QUERY)?;
    // Per key, the newest version whose writer has seen its DEL answered.
    let invalidated: Vec<AtomicU32> = (0..keys).map(|_| AtomicU32::new(0)).collect();
    let next_burst = AtomicUsize::new(0);

    let connection = || -> Result<Outcome> {
        let mut redis = server.client().connection;
        let mut outcome = Outcome::default();
        loop {
            let turn = next_burst.fetch_add(1, SeqCst);
            let Some(burst) = accesses.chunks(BURST).nth(turn) else { return Ok(outcome) };
            if turn > 0 && (turn * BURST).is_multiple_of(500_000) {
                println!("    {} of {}", count(turn * BURST), count(accesses.len()));
            }
            for &access in burst {
                match access {
                    Access::Write(id) => {
                        let version = database.update(id)?;
                        let () = redis.del(key(id))?;
                        invalidated[id as usize].fetch_max(version, SeqCst);
                    }
                    Access::Read(id) => {
                        let oldest_allowed = invalidated[id as usize].load(SeqCst);
                        let start = Instant::now();
                        let version = read(&mut redis, &database, id)?;
                        outcome.latencies.push(start.elapsed());
                        outcome.old += usize::from(version < oldest_allowed);
                    }
                }
            }
        }
    };
    let start = Instant::now();
    let parts = thread::scope(|scope| {
        let threads: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(connection)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    let elapsed = start.elapsed();

    let old = parts.iter().map(|part| part.old).sum();
    let mut latencies: Vec<_> = parts.into_iter().flat_map(|part| part.latencies).collect();
    latencies.sort_unstable();
    Ok(Outcome { queries: database.take_queries().len(), old, latencies, elapsed })
}
