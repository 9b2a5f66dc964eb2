//! The database that the cache protects: a table in SQLite, and a record of every query.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension, Result};

/// A row is its version, which every update raises. So a reader can tell how old its answer is.
pub type Version = u32;

pub fn key(id: u32) -> String {
    format!("product:{id}")
}

pub struct Database {
    sqlite: Mutex<Connection>,
    delay: Duration,
    /// When each query ended, in order.
    queries: Mutex<Vec<Instant>>,
}

impl Database {
    /// Holds the ids `0..rows`. A query answers `delay` after it has read its row.
    pub fn new(rows: u32, delay: Duration) -> Result<Self> {
        let sqlite = Connection::open_in_memory()?;
        sqlite.execute_batch("CREATE TABLE products (id INTEGER PRIMARY KEY, version INTEGER)")?;
        for id in 0..rows {
            sqlite.prepare_cached("INSERT INTO products VALUES (?1, 1)")?.execute([id])?;
        }
        Ok(Self { sqlite: Mutex::new(sqlite), delay, queries: Mutex::default() })
    }

    pub fn query(&self, id: u32) -> Result<Option<Version>> {
        let row = self.one("SELECT version FROM products WHERE id = ?1", id).optional();
        thread::sleep(self.delay);
        let mut queries = self.queries.lock().unwrap();
        queries.push(Instant::now());
        row
    }

    pub fn update(&self, id: u32) -> Result<Version> {
        self.one("UPDATE products SET version = version + 1 WHERE id = ?1 RETURNING version", id)
    }

    fn one(&self, sql: &str, id: u32) -> Result<Version> {
        self.sqlite.lock().unwrap().prepare_cached(sql)?.query_one([id], |row| row.get(0))
    }

    /// Takes the table away, so that every query fails until [`Self::recover`].
    pub fn fail(&self) -> Result<()> {
        self.sqlite.lock().unwrap().execute_batch("ALTER TABLE products RENAME TO offline")
    }

    pub fn recover(&self) -> Result<()> {
        self.sqlite.lock().unwrap().execute_batch("ALTER TABLE offline RENAME TO products")
    }

    /// When each query since the last call ended, in order.
    pub fn take_queries(&self) -> Vec<Instant> {
        std::mem::take(&mut self.queries.lock().unwrap())
    }
}
