//! What the actors share: the kind of application, its database, and the history.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::history::{History, Write};
use crate::support::PATIENCE;

/// A kind of application. Each relies on one defence, which its negative control takes away.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// Readers fill and writers invalidate. Relies on tokens.
    CacheAside,
    /// The same on one row, which changes faster than it loads while the readers wait.
    HotRow,
    /// Readers load from a database replica. Relies on versions.
    LaggingReplica,
    /// Writers store the row themselves, and overtake each other. Relies on versions.
    WriteThrough,
    /// Keys hold several rows, and nobody knows which before the load. Relies on tags.
    Pages,
}

impl Workload {
    pub fn rows(self) -> u32 {
        match self {
            Self::HotRow => 1,
            Self::WriteThrough => 2,
            Self::LaggingReplica => 3,
            Self::CacheAside | Self::Pages => 6,
        }
    }

    /// A run goes on until each of these has happened a few times, however slow the machine.
    pub fn outcomes(self) -> &'static [&'static str] {
        match self {
            Self::CacheAside => &[
                "hit",
                "early hit",
                "stale",
                "absent",
                "miss",
                "busy",
                "shed",
                "fill accepted",
                "fill outdated",
                "fill refused",
                "loader died",
                "loader gave up",
                "hit by FRESH",
                "batch",
            ],
            Self::HotRow => &["handed over", "passed", "load in a pass", "fill outdated", "hit"],
            Self::LaggingReplica => &["old row refused", "floor vouched for", "hit", "stale"],
            Self::WriteThrough => &["write overtaken", "fill accepted", "fill refused", "absent"],
            Self::Pages => &["hit", "stale", "fill accepted", "fill outdated", "fill refused"],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub id: u32,
    pub version: i64,
    pub present: bool,
}

pub struct World {
    /// Holds the server's socket and the database. Unlike a port, no other server can take it over
    /// during a restart.
    pub dir: PathBuf,
    pub workload: Workload,
    /// Whether the application uses the defence that its workload relies on.
    pub defended: bool,
    /// Whether it reads with `CACHE.GET`, which serves what a snapshot has brought back.
    pub peeks: bool,
    began: Instant,
    history: Mutex<History>,
    pub over: AtomicBool,
}

impl World {
    pub fn new(dir: PathBuf, workload: Workload, defended: bool) -> Self {
        let (began, history) = (Instant::now(), Mutex::default());
        let world =
            Self { dir, workload, defended, peeks: true, began, history, over: false.into() };
        let database = world.database();
        // Every version is kept with the time of its commit, so that a query can lag behind.
        let schema = "PRAGMA journal_mode = WAL;
                      CREATE TABLE rows (id, version, present, committed, PRIMARY KEY (id, version))";
        database.execute_batch(schema).unwrap();
        for id in 0..workload.rows() {
            database.execute("INSERT INTO rows VALUES (?, 0, true, 0)", [id]).unwrap();
            world.history().row(id).writes.push(Write { version: 0, present: true, began });
        }
        world
    }

    pub fn database(&self) -> Connection {
        let database = Connection::open(self.dir.join("rows.sqlite")).unwrap();
        database.busy_timeout(PATIENCE).unwrap();
        database.pragma_update(None, "synchronous", "OFF").unwrap();
        database
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn has_versions(&self) -> bool {
        self.defended && matches!(self.workload, Workload::LaggingReplica | Workload::WriteThrough)
    }

    /// The row as it was `lag` ago.
    pub fn query(&self, database: &Connection, id: u32, lag: Duration) -> Row {
        let query = "SELECT version, present FROM rows WHERE id = ? AND committed <= ?
                     ORDER BY version DESC LIMIT 1";
        let as_of = self.began.elapsed().saturating_sub(lag).as_secs_f64();
        let (version, present) =
            database.query_row(query, (id, as_of), |row| row.try_into()).unwrap();
        Row { id, version, present }
    }

    /// Gives the row its next version.
    pub fn commit(&self, database: &Connection, id: u32, present: bool) -> Row {
        let insert = "INSERT INTO rows SELECT id, max(version) + 1, ?, ? FROM rows WHERE id = ?
                      RETURNING version";
        // The history is held meanwhile, so that it has every version that a reader can find.
        let mut history = self.history();
        let began = Instant::now();
        let values = (present, (began - self.began).as_secs_f64(), id);
        let version = database.query_row(insert, values, |row| row.get(0)).unwrap();
        history.row(id).writes.push(Write { version, present, began });
        Row { id, version, present }
    }
}
