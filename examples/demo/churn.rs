//! A hot key that changes faster than it can be loaded. Every fill is refused or outdated, so the
//! readers live on hand-overs.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::{Connection, cmd};

use crate::database::{Database, Version, key};
use crate::report::{Claims, count, millis, percentile, table};
use crate::support::Server;
use crate::traffic::{Reads, Traffic};
use crate::way::{self, Answer};

const QUERY: Duration = Duration::from_millis(60);
const TRAFFIC: Traffic = Traffic { readers: 100, keys: 1, write_every: Duration::from_millis(20) };
const NAMES: [&str; 4] = [way::NAMES[0], way::NAMES[1], "WAIT, DEL", "WAIT, STALE"];

struct Outcome {
    reads: Reads,
    queries: usize,
    /// From each token to the reply to its fill, sorted. The usual ways have none.
    loads: Vec<Duration>,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    println!(
        "\nChurn: {} readers of one key that is invalidated every {:?}, and a query that takes {QUERY:?}",
        TRAFFIC.readers, TRAFFIC.write_every
    );
    let outcomes = (0..NAMES.len()).map(|way| measure(server, way)).collect::<Result<Vec<_>>>()?;
    table(
        &NAMES,
        &outcomes,
        &[
            ("reads", |o| count(o.reads.latencies.len())),
            ("database queries", |o| count(o.queries)),
            ("old reads", |o| count(o.reads.old)),
            ("reads that end in busy", |o| count(o.reads.without_a_row)),
            ("read latency, p50", |o| millis(percentile(&o.reads.latencies, 50.0))),
            ("read latency, p99", |o| millis(percentile(&o.reads.latencies, 99.0))),
        ],
    );
    let ours = &outcomes[2..];
    claims.check("no read ended in busy", ours.iter().all(|o| o.reads.without_a_row == 0));
    claims.check("Cacheguard served no old read", ours.iter().all(|o| o.reads.old == 0));
    claims.check("the same load does give GET/SETEX old reads", outcomes[0].reads.old > 0);
    // Loads are timed in the same run, so that a slow machine stretches both sides.
    let within =
        |o: &Outcome| percentile(&o.reads.latencies, 99.0) <= 3 * percentile(&o.loads, 99.0);
    claims.check("the p99 of reads is within three times that of loads", ours.iter().all(within));
    Ok(())
}

fn measure(server: &Server, way: usize) -> Result<Outcome> {
    println!("  {}", NAMES[way]);
    let (database, loads) = (Database::new(1, QUERY)?, Mutex::default());
    let read = |redis: &mut Connection, id| match way {
        0 | 1 => way::READS[way](redis, &database, id).map(Some),
        _ => read_waiting(redis, &database, id, &loads),
    };
    let write = |redis: &mut Connection, id| {
        let version = database.update(id)?;
        match way {
            3 => cmd("CACHE.INVALIDATE").arg(key(id)).arg("STALE").arg("1s").exec(redis)?,
            _ => cmd("DEL").arg(key(id)).exec(redis)?,
        }
        Ok(version)
    };
    let reads = TRAFFIC.run(server, read, write)?;
    let mut loads = loads.into_inner()?;
    loads.sort_unstable();
    Ok(Outcome { reads, queries: database.take_queries().len(), loads })
}

fn read_waiting(
    redis: &mut Connection,
    database: &Database,
    id: u32,
    loads: &Mutex<Vec<Duration>>,
) -> Result<Option<Version>> {
    let answer: Answer = cmd("CACHE.GETLOCK").arg(key(id)).arg("WAIT").arg("1s").query(redis)?;
    let (_, None, Some(token)) = answer else { return Ok(answer.1) };
    let start = Instant::now();
    let row = database.query(id)?.context("the row has gone")?;
    cmd("CACHE.SETJITTER").arg(key(id)).arg(row).arg("1h").arg("TOKEN").arg(token).exec(redis)?;
    loads.lock().unwrap().push(start.elapsed());
    Ok(Some(row))
}
