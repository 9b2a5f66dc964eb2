//! Lookups of rows that do not exist, which an ordinary cache passes straight to the database.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use redis::{Connection, cmd, pipe};

use crate::database::{Database, Version, key};
use crate::report::{Claims, count, table};
use crate::support::Server;
use crate::way::Answer;

const REAL: Range<u32> = 0..100_000;
const MADE_UP: Range<u32> = 100_000..200_000;
const FILTER: &str = "products";
const ERROR_RATE: f64 = 0.01;
const PIPELINE: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Defence {
    None,
    NullMarkers,
    Guard,
}

struct Outcome {
    first_queries: usize,
    second_queries: usize,
    keys: usize,
    bytes: i64,
    made_up_found: usize,
    real_missed: usize,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    let (made_up, real) = (count(MADE_UP.len()), count(REAL.len()));
    println!("\nPenetration: {made_up} made-up ids, twice over, against a table of {real} rows");
    let database = Database::new(REAL.end, Duration::ZERO)?;
    let names = ["no defence", "null markers", "guard"];
    let mut outcomes = Vec::new();
    for (name, defence) in names.iter().zip([Defence::None, Defence::NullMarkers, Defence::Guard]) {
        println!("  {name}");
        outcomes.push(measure(server, &database, defence)?);
    }

    table(
        &names,
        &outcomes,
        &[
            ("database queries, first time", |o| count(o.first_queries)),
            ("database queries, second time", |o| count(o.second_queries)),
            ("keys left in Redis", |o| count(o.keys)),
            ("memory they take", |o| format!("{:.1} MB", o.bytes as f64 / 1e6)),
            ("real rows reported absent", |o| count(o.real_missed)),
        ],
    );
    let (markers, guard) = (&outcomes[1], &outcomes[2]);
    claims.check("null markers stopped every repeated lookup", markers.second_queries == 0);
    // The filter's seed is random, so the bound leaves room for chance.
    claims.check(
        "the guard let through under twice its error rate",
        (guard.first_queries as f64) < 2.0 * ERROR_RATE * MADE_UP.len() as f64,
    );
    claims.check(
        "every real row was found, and no made-up one",
        outcomes.iter().all(|o| o.real_missed == 0 && o.made_up_found == 0),
    );
    Ok(())
}

fn measure(server: &Server, database: &Database, defence: Defence) -> Result<Outcome> {
    let mut observer = server.client();
    observer.expect("FLUSHALL", "OK");
    let redis = &mut server.client().connection;
    let empty = observer.stat("used_memory");
    if defence == Defence::Guard {
        build_filter(redis)?;
    }
    let mut pass = |ids: Range<u32>| -> Result<(usize, usize)> {
        let ids: Vec<u32> = ids.collect();
        let batches = ids.chunks(PIPELINE).map(|batch| look_up(redis, database, defence, batch));
        Ok((batches.sum::<Result<_>>()?, database.take_queries().len()))
    };
    let (first_found, first_queries) = pass(MADE_UP)?;
    let (second_found, second_queries) = pass(MADE_UP)?;
    let keys = observer.call("DBSIZE").int().try_into()?;
    let bytes = (observer.stat("used_memory") - empty).max(0);
    let real_missed = REAL.len() - pass(REAL)?.0;
    let made_up_found = first_found + second_found;
    Ok(Outcome { first_queries, second_queries, keys, bytes, made_up_found, real_missed })
}

/// A rebuild keeps the filter from guarding until it holds every row.
fn build_filter(redis: &mut Connection) -> Result<()> {
    let mut begin = cmd("CACHE.BFREBUILD");
    begin.arg(FILTER).arg("BEGIN").arg(ERROR_RATE).arg(REAL.len());
    let token: String = begin.query(redis)?;
    for batch in REAL.collect::<Vec<_>>().chunks(PIPELINE) {
        cmd("CACHE.BFMADD").arg(FILTER).arg(batch).exec(redis)?;
    }
    Ok(cmd("CACHE.BFREBUILD").arg(FILTER).arg("COMMIT").arg(token).exec(redis)?)
}

/// Reads distinct ids through the cache, and returns how many exist.
fn look_up(
    redis: &mut Connection,
    database: &Database,
    defence: Defence,
    ids: &[u32],
) -> Result<usize> {
    let mut reads = pipe();
    for &id in ids {
        match defence {
            Defence::None | Defence::NullMarkers => reads.cmd("CACHE.GETLOCK").arg(key(id)),
            Defence::Guard => reads.cmd("CACHE.BLOOMGET").arg(key(id)).arg(FILTER).arg(id),
        };
    }
    let answers: Vec<Answer> = reads.query(redis)?;

    let mut fills = pipe();
    let mut found = 0;
    for (&id, (status, value, token)) in ids.iter().zip(answers) {
        let row: Option<Version> = match (status.as_str(), token) {
            ("hit" | "absent", None) => value,
            ("miss", Some(token)) => {
                let row = database.query(id)?;
                match (row, defence) {
                    (Some(row), _) => {
                        fills.cmd("CACHE.SETJITTER").arg((key(id), row, "1h", "TOKEN", token))
                    }
                    (None, Defence::None) => fills.cmd("CACHE.UNLOCK").arg((key(id), token)),
                    (None, _) => fills.cmd("CACHE.SETNULL").arg((key(id), "1h", "TOKEN", token)),
                };
                row
            }
            _ => bail!("reading {} answered {status}", key(id)),
        };
        found += usize::from(row.is_some());
    }
    if !fills.is_empty() {
        fills.exec(redis)?;
    }
    Ok(found)
}
