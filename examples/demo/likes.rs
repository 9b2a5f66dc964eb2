//! Write-behind: likes go to Redis only, and the worker example moves the totals into SQLite.
//! Halfway through, the worker is killed while it holds a claim.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use redis::{cmd, pipe};
use rusqlite::{Connection, OptionalExtension};

use crate::report::{Claims, count, seconds, table};
use crate::support::{Client, Server, wait_until};
use crate::trace::Trace;
use crate::way::Answer;

const LIKES: usize = 100_000;
const POSTS: u32 = 100;
const PER_SECOND: usize = 25_000;
const PIPELINE: usize = 250;
const QUEUE: &str = "likes:queue";

/// The worker's table, and triggers by which SQLite itself counts the rows written.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE counters (
        key TEXT PRIMARY KEY, value INTEGER NOT NULL, sequence INTEGER NOT NULL
    );
    CREATE TABLE writes AS SELECT 0 AS n;
    CREATE TRIGGER inserted AFTER INSERT ON counters BEGIN UPDATE writes SET n = n + 1; END;
    CREATE TRIGGER updated AFTER UPDATE ON counters BEGIN UPDATE writes SET n = n + 1; END;";

struct Outcome {
    writes: usize,
    total: usize,
    wrong_posts: usize,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    let (total, rate) = (count(LIKES), count(PER_SECOND));
    println!("\nLikes: {total} likes on {POSTS} posts, {rate} a second, and a worker that dies");
    let likes = Trace::zipf(LIKES, POSTS).ids;
    let outcomes = [direct(&likes)?, write_behind(server, &likes)?];
    table(
        &["direct", "write-behind"],
        &outcomes,
        &[
            ("database writes", |o| count(o.writes)),
            ("likes in the database", |o| count(o.total)),
            ("posts with a wrong total", |o| count(o.wrong_posts)),
        ],
    );
    claims.check("every post's total is exact", outcomes.iter().all(|o| o.wrong_posts == 0));
    Ok(())
}

fn direct(likes: &[u32]) -> Result<Outcome> {
    println!("  direct");
    let database = Connection::open_in_memory()?;
    database.execute_batch(SCHEMA)?;
    let mut add = database.prepare(
        "INSERT INTO counters VALUES (?1, 1, 0) ON CONFLICT (key) DO UPDATE SET value = value + 1",
    )?;
    for &post in likes {
        add.execute([key(post)])?;
    }
    audit(&database, likes)
}

fn write_behind(server: &Server, likes: &[u32]) -> Result<Outcome> {
    println!("  write-behind");
    let path = server.dir().join("likes.db");
    let database = Connection::open(&path)?;
    database.execute_batch(SCHEMA)?;
    let client = &mut server.client();
    let (before, rest) = likes.split_at(likes.len() / 2);
    let (during, after) = rest.split_at(PIPELINE);

    let worker = Worker::start(server, &path)?;
    send(client, &database, before)?;
    drain(client);

    // While SQLite's write lock is held here, the worker can claim but cannot commit.
    database.execute_batch("BEGIN IMMEDIATE")?;
    send(client, &database, during)?;
    wait_until("the worker holds a claim", || queue_field(client, "claimed") > 0);
    drop(worker);
    let killed = Instant::now();
    database.execute_batch("ROLLBACK")?;
    let sent = before.len() + during.len();
    println!(
        "    SIGKILL after {} likes: {} posts are claimed, and the database lacks {} likes",
        count(sent),
        queue_field(client, "claimed"),
        sent.saturating_sub(audit(&database, likes)?.total),
    );

    // No likes are sent meanwhile: they would coalesce behind the dead claim and flatter the count.
    let _worker = Worker::start(server, &path)?;
    drain(client);
    println!("    a second worker has caught up {} later", seconds(killed.elapsed()));
    send(client, &database, after)?;
    drain(client);
    audit(&database, likes)
}

fn key(post: u32) -> String {
    format!("likes:{post}")
}

fn send(client: &mut Client, database: &Connection, likes: &[u32]) -> Result<()> {
    let mut due = Instant::now();
    for batch in likes.chunks(PIPELINE) {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        due += Duration::from_secs(1) / (PER_SECOND / PIPELINE) as u32;
        let mut increments = pipe();
        for &post in batch {
            increments.cmd("CACHE.WBINCRBY").arg((QUEUE, key(post), 1));
        }
        let totals: Vec<Option<i64>> = increments.query(&mut client.connection)?;
        for (&post, _) in batch.iter().zip(totals).filter(|(_, total)| total.is_none()) {
            load_and_like(&mut client.connection, database, post)?;
        }
    }
    Ok(())
}

/// An increment answers nil while Redis has no value to add to.
fn load_and_like(redis: &mut redis::Connection, database: &Connection, post: u32) -> Result<()> {
    let (_, _, token): Answer = cmd("CACHE.GETLOCK").arg(key(post)).query(redis)?;
    if let Some(token) = token {
        let total = stored(database, post)?;
        cmd("CACHE.SETJITTER").arg((key(post), total, "1h", "TOKEN", token)).exec(redis)?;
    }
    match cmd("CACHE.WBINCRBY").arg((QUEUE, key(post), 1)).query::<Option<i64>>(redis)? {
        Some(_) => Ok(()),
        None => bail!("{} has no value just after it was loaded", key(post)),
    }
}

fn queue_field(client: &mut Client, name: &str) -> i64 {
    client.call_args(["CACHE.INSPECT", QUEUE]).field(name).int()
}

fn drain(client: &mut Client) {
    wait_until("the queue is empty", || queue_field(client, "backlog") == 0);
}

fn stored(database: &Connection, post: u32) -> Result<usize> {
    let sql = "SELECT value FROM counters WHERE key = ?1";
    Ok(database.query_one(sql, [key(post)], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn audit(database: &Connection, likes: &[u32]) -> Result<Outcome> {
    let writes = database.query_one("SELECT n FROM writes", (), |row| row.get(0))?;
    let mut outcome = Outcome { writes, total: 0, wrong_posts: 0 };
    for post in 0..POSTS {
        let total = stored(database, post)?;
        outcome.total += total;
        outcome.wrong_posts += usize::from(total != likes.iter().filter(|&&p| p == post).count());
    }
    Ok(outcome)
}

/// A process of the worker example, which gets SIGKILL when this is dropped.
struct Worker(Child);

impl Worker {
    fn start(server: &Server, database: &Path) -> Result<Self> {
        let program = env::current_exe()?.with_file_name("worker");
        let process = Command::new(&program).arg(server.url()).arg(QUEUE).arg(database).spawn();
        process.map(Self).with_context(|| {
            format!("starting {} (cargo build --examples makes it)", program.display())
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).expect("killing the worker");
    }
}
