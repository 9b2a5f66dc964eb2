//! Many different keys miss at once: they expire together, the cache is flushed, or their
//! refreshes keep failing. A lock per key is no help here; jitter and gates are.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::pipe;

use crate::database::{Database, key};
use crate::report::{Claims, count, seconds, table};
use crate::support::{Client, PATIENCE, Server};
use crate::way::Answer;

const KEYS: usize = 10_000;
/// The traffic reads every key once in this time.
const SWEEP: Duration = Duration::from_millis(200);
const PIPELINE: usize = 100;
const RATE: usize = 2500;
const BREAKER: &str = "trip=50% min-loads=10 window=2s cooldown=500ms";
const OUTAGE: Duration = Duration::from_secs(2);

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    println!("\nAvalanche: {} warmed keys, each read every {SWEEP:?}", count(KEYS));
    expiry(server, claims)?;
    flush(server, claims)?;
    outage(server, claims)
}

fn expiry(server: &Server, claims: &mut Claims) -> Result<()> {
    let measure = |jitter| {
        println!("  the keys expire, with a ttl of 1s and a jitter of {jitter}");
        Site::warm(server, "CACHE.SETJITTER", &["1s", jitter])?.reload()
    };
    let outcomes = [measure("0s")?, measure("4s")?];
    table(
        &["no jitter", "jitter"],
        &outcomes,
        &[
            ("database queries", |o| count(o.queries.len())),
            ("peak queries per second", |o| count(o.peak())),
        ],
    );
    claims.check("each key was loaded once", outcomes.iter().all(|o| o.queries.len() == KEYS));
    Ok(())
}

fn flush(server: &Server, claims: &mut Claims) -> Result<()> {
    println!();
    let measure = |gate: &str| {
        println!("  the cache is flushed, with cache.gates {gate:?}");
        let mut site = Site::warm(server, "CACHE.SETJITTER", &["1h"])?;
        site.client.configure("cache.gates", gate);
        site.client.expect("FLUSHALL", "OK");
        site.reload()
    };
    let outcomes = [measure("")?, measure(&format!("product:* rate={RATE}"))?];
    table(
        &["no gate", "gate"],
        &outcomes,
        &[
            ("database queries", |o| count(o.queries.len())),
            ("peak queries per second", |o| count(o.peak())),
            ("reads without a value", |o| count(o.unserved)),
            ("time until all are cached", |o| seconds(o.start_to_end())),
        ],
    );
    let gated = &outcomes[1];
    // The server's clock counts whole milliseconds.
    let allowed = |time: Instant| RATE as f64 * (1.002 + (time - gated.start).as_secs_f64());
    claims.check(
        "the gate never let through more than rate x time + burst",
        gated.queries.iter().zip(1..).all(|(&time, nth)| f64::from(nth) <= allowed(time)),
    );
    Ok(())
}

fn outage(server: &Server, claims: &mut Claims) -> Result<()> {
    println!();
    let measure = |gate: &str| -> Result<Outcome> {
        println!("  the keys are stale and the database is down for {OUTAGE:?},");
        println!("    with cache.gates {gate:?}");
        let mut site = Site::warm(server, "CACHE.LOGICALSET", &["1ms", "0", "STALE", "1h"])?;
        site.client.configure("cache.gates", gate);
        site.database.fail()?;
        site.serve_until("the breaker opens", |seen| {
            seen.start.elapsed() >= OUTAGE && (gate.is_empty() || seen.breaker_opened())
        })?;
        site.database.recover()?;
        println!("    {}: the database is back", seconds(site.seen.start.elapsed()));
        site.reload()
    };
    let outcomes = [measure("")?, measure(&format!("product:* rate={RATE} {BREAKER}"))?];
    table(
        &["no gate", "gate"],
        &outcomes,
        &[
            ("queries during the outage", |o| count(o.failed)),
            ("peak queries per second", |o| count(o.peak())),
            ("reads served a stale value", |o| count(o.stale)),
            ("reads without a value", |o| count(o.unserved)),
            ("time until all are fresh", |o| seconds(o.start_to_end())),
        ],
    );
    let gated = &outcomes[1];
    claims.check("every read got a value", outcomes.iter().all(|o| o.unserved == 0));
    claims.check(
        "the breaker opened, then closed",
        gated.breaker_opened() && gated.breaker.last().is_some_and(|state| state == "closed"),
    );
    Ok(())
}

struct Outcome {
    start: Instant,
    queries: Vec<Instant>,
    failed: usize,
    filled: usize,
    stale: usize,
    unserved: usize,
    /// Each state that the breaker was seen to enter.
    breaker: Vec<String>,
}

impl Outcome {
    /// The most queries in any window of one second.
    fn peak(&self) -> usize {
        let before = |end| self.queries.partition_point(|&time| time < end);
        let windows = self.queries.iter().enumerate();
        windows.map(|(nth, &time)| before(time + Duration::from_secs(1)) - nth).max().unwrap_or(0)
    }

    fn start_to_end(&self) -> Duration {
        self.queries.last().map_or(Duration::ZERO, |&end| end - self.start)
    }

    fn breaker_opened(&self) -> bool {
        self.breaker.iter().any(|state| state == "open")
    }
}

/// An application under steady traffic.
struct Site {
    client: Client,
    database: Database,
    seen: Outcome,
}

impl Site {
    /// Starts with no gate, and every key written by `command key value arguments`.
    fn warm(server: &Server, command: &str, arguments: &[&str]) -> Result<Self> {
        let database = Database::new(KEYS as u32, Duration::ZERO)?;
        let mut client = server.client();
        client.configure("cache.gates", "");
        client.expect("FLUSHALL", "OK");
        let mut writes = pipe();
        for id in 0..KEYS as u32 {
            writes.cmd(command).arg(key(id)).arg(database.query(id)?).arg(arguments);
        }
        writes.exec(&mut client.connection)?;
        database.take_queries();
        let seen = Outcome {
            start: Instant::now(),
            queries: Vec::new(),
            failed: 0,
            filled: 0,
            stale: 0,
            unserved: 0,
            breaker: Vec::new(),
        };
        Ok(Self { client, database, seen })
    }

    fn reload(mut self) -> Result<Outcome> {
        self.serve_until("every key is loaded again", |seen| seen.filled >= KEYS)?;
        Ok(Outcome { queries: self.database.take_queries(), ..self.seen })
    }

    fn serve_until(&mut self, what: &str, done: impl Fn(&Outcome) -> bool) -> Result<()> {
        let ids: Vec<u32> = (0..KEYS as u32).collect();
        let start = Instant::now();
        let mut due = start;
        for batch in ids.chunks(PIPELINE).cycle() {
            if done(&self.seen) {
                break;
            }
            ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            self.serve(batch)?;
            due += SWEEP / (KEYS / PIPELINE) as u32;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }

    fn serve(&mut self, ids: &[u32]) -> Result<()> {
        let mut reads = pipe();
        for &id in ids {
            reads.cmd("CACHE.LOGICALGET").arg(key(id)).arg("30s");
        }
        let answers: Vec<Answer> = reads.query(&mut self.client.connection)?;

        let mut results = pipe();
        for (&id, (status, value, token)) in ids.iter().zip(answers) {
            self.seen.stale += usize::from(status == "stale");
            let mut served = value.is_some();
            if let Some(token) = token {
                if let Ok(row) = self.database.query(id) {
                    let row = row.context("a warmed row is gone")?;
                    // The long ttl makes each key miss once in a measurement.
                    results.cmd("CACHE.LOGICALSET").arg((key(id), row, "1h", "TOKEN", token));
                    self.seen.filled += 1;
                    served = true;
                } else {
                    results.cmd("CACHE.UNLOCK").arg((key(id), token, "FAILED"));
                    self.seen.failed += 1;
                }
            }
            self.seen.unserved += usize::from(!served);
        }
        if !results.is_empty() {
            results.exec(&mut self.client.connection)?;
            self.watch_breaker();
        }
        Ok(())
    }

    fn watch_breaker(&mut self) {
        let gates = self.client.call("CACHE.GATES");
        let Some(gate) = gates.items().first() else { return };
        let state = gate.field("breaker").text();
        if state != "off" && self.seen.breaker.last() != Some(&state) {
            println!("    {}: the breaker is {state}", seconds(self.seen.start.elapsed()));
            self.seen.breaker.push(state);
        }
    }
}
