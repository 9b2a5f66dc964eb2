//! Readers load from a database replica that lags behind the writer. Their tokens are good, and
//! their rows are old all the same.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::{Connection, cmd};

use crate::database::{Database, Version, key};
use crate::report::{Claims, count, table};
use crate::support::Server;
use crate::traffic::{Reads, Traffic};

const QUERY: Duration = Duration::from_millis(2);
const LAG: Duration = Duration::from_millis(100);
/// A good guess: twice the lag.
const AGAIN: &str = "200ms";
const TRAFFIC: Traffic = Traffic { readers: 50, keys: 25, write_every: Duration::from_millis(20) };

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Del,
    Again,
    Version,
}

const WRITERS: [(&str, Writer); 3] =
    [("DEL", Writer::Del), ("AGAIN", Writer::Again), ("VERSION", Writer::Version)];

struct Databases {
    primary: Database,
    replica: Database,
}

struct Outcome {
    reads: Reads,
    on_replica: usize,
    on_primary: usize,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    let Traffic { readers, keys, write_every } = TRAFFIC;
    println!(
        "\nLag: {readers} readers of {keys} keys, a write every {write_every:?}, \
         and a database replica that is {LAG:?} behind"
    );
    let [del, again, version] = WRITERS.map(|(name, writer)| {
        println!("  {name}");
        measure(server, writer)
    });
    let outcomes = [del?, again?, version?];
    table(
        &WRITERS.map(|(name, _)| name),
        &outcomes,
        &[
            ("reads", |o| count(o.reads.latencies.len())),
            ("old reads", |o| count(o.reads.old)),
            ("queries to the replica", |o| count(o.on_replica)),
            ("queries to the primary", |o| count(o.on_primary)),
        ],
    );
    let [del, _, version] = &outcomes;
    claims.check("every read got a row", outcomes.iter().all(|o| o.reads.without_a_row == 0));
    claims.check("VERSION served no old read", version.reads.old == 0);
    claims.check("the same load does give DEL old reads", del.reads.old > 0);
    Ok(())
}

fn measure(server: &Server, writer: Writer) -> Result<Outcome> {
    let new = || Database::new(TRAFFIC.keys, QUERY);
    let databases = &Databases { primary: new()?, replica: new()? };
    let (log, changes) = mpsc::channel::<(Instant, u32)>();
    let write = move |redis: &mut Connection, id| {
        let version = databases.primary.update(id)?;
        log.send((Instant::now() + LAG, id))?;
        let mut command = cmd(if writer == Writer::Del { "DEL" } else { "CACHE.INVALIDATE" });
        command.arg(key(id));
        match writer {
            Writer::Del => &mut command,
            Writer::Again => command.arg("AGAIN").arg(AGAIN),
            Writer::Version => command.arg("VERSION").arg(version),
        }
        .exec(redis)?;
        Ok(version)
    };
    let reads = thread::scope(|scope| {
        let replication = scope.spawn(|| {
            changes.into_iter().try_for_each(|(due, id)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                databases.replica.update(id).map(drop)
            })
        });
        let versions = writer == Writer::Version;
        let reads = TRAFFIC.run(server, |redis, id| read(redis, databases, id, versions), write);
        replication.join().unwrap()?;
        reads
    })?;
    // The next writer must not be helped by this one's repeats.
    server.client().wait_for_stat("cache_repeats_pending", 0);
    let [on_replica, on_primary] =
        [&databases.replica, &databases.primary].map(|database| database.take_queries().len());
    Ok(Outcome { reads, on_replica, on_primary })
}

fn read(
    redis: &mut Connection,
    databases: &Databases,
    id: u32,
    versions: bool,
) -> Result<Option<Version>> {
    let (_, row, token, floor): (String, Option<Version>, Option<String>, Option<Version>) =
        cmd("CACHE.GETLOCK").arg(key(id)).arg(&["WAIT", "50s", "WITHVERSION"]).query(redis)?;
    let Some(token) = token else { return Ok(row) };
    // A floor says that the row has just changed, so the replica may not have it yet.
    let database = if floor.is_some() { &databases.primary } else { &databases.replica };
    let row = database.query(id)?.context("the row has gone")?;
    let mut fill = cmd("CACHE.SETJITTER");
    fill.arg(key(id)).arg(row).arg("1h").arg("TOKEN").arg(token);
    if versions {
        fill.arg("VERSION").arg(row);
    }
    fill.exec(redis)?;
    Ok(Some(row))
}
