//! The stampede at its simplest: many connections ask for one missing key at the same moment.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::database::Database;
use crate::report::{Claims, count, millis, table};
use crate::support::{Client, Server};
use crate::way::{self, Read};

const CONNECTIONS: usize = 200;
const REPEATS: usize = 5;
/// Ends halfway between two polls, which is neither the best case for polling nor the worst.
const QUERY: Duration = Duration::from_millis(150);

struct Outcome {
    queries: usize,
    commands: usize,
    /// From the end of the first query until the last connection has the value.
    lag: Duration,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    println!("\nCold key: {CONNECTIONS} connections at once, and a query that takes {QUERY:?}");
    let mut clients: Vec<Client> = (0..CONNECTIONS).map(|_| server.client()).collect();
    let ways = way::compare(server, |name, read| {
        println!("  {name}, {REPEATS} times");
        let repeats = (0..REPEATS).map(|_| rush(server, &mut clients, read));
        let mut outcomes = repeats.collect::<Result<Vec<_>>>()?;
        outcomes.sort_by_key(|outcome| outcome.lag);
        Ok(outcomes)
    })?;

    table(
        &way::NAMES,
        &ways.each_ref().map(|outcomes| &outcomes[REPEATS / 2]),
        &[
            ("database queries", |o| count(o.queries)),
            ("Redis commands", |o| count(o.commands)),
            ("last reader served, after the query", |o| millis(o.lag)),
        ],
    );
    let [.., cacheguard] = &ways;
    claims.check("Cacheguard made 1 query", cacheguard.iter().all(|o| o.queries == 1));
    claims.check(
        "the server counted 1 command per connection, and 1 fill",
        cacheguard.iter().all(|o| o.commands == CONNECTIONS + 1),
    );
    Ok(())
}

fn rush(server: &Server, clients: &mut [Client], read: Read) -> Result<Outcome> {
    let database = Database::new(1, QUERY)?;
    let mut observer = server.client();
    observer.expect("FLUSHALL", "OK");
    observer.expect("CONFIG RESETSTAT", "OK");

    let barrier = Barrier::new(clients.len());
    let reader = |client: &mut Client| {
        barrier.wait();
        let row = read(&mut client.connection, &database, 0);
        let served = Instant::now();
        // A thread that ended now would take processor time from those still being served.
        barrier.wait();
        ensure!(row? == 1, "a reader got the wrong row");
        Ok(served)
    };
    let served = thread::scope(|scope| {
        let threads: Vec<_> = clients.iter_mut().map(|c| scope.spawn(|| reader(c))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;

    let queries = database.take_queries();
    let loaded = *queries.first().context("nobody queried the database")?;
    let lag = served.iter().map(|&time| time - loaded).max().unwrap_or_default();
    Ok(Outcome { queries: queries.len(), commands: commands_run(&mut observer)?, lag })
}

/// The server's own count of commands since `CONFIG RESETSTAT`, that one aside.
fn commands_run(observer: &mut Client) -> Result<usize> {
    let stats = observer.call("INFO commandstats").text();
    let lines = stats.lines().filter(|line| !line.starts_with("cmdstat_config"));
    let calls = lines.filter_map(|line| line.split_once(":calls=")?.1.split(',').next());
    Ok(calls.map(str::parse::<usize>).sum::<Result<_, _>>()?)
}
