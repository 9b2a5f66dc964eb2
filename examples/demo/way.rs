//! Three ways to read through a cache, as an application would write them.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::{Commands, Connection, cmd};

use crate::database::{Database, Version, key};

/// Both outlast any run, so that no figure depends on something running out.
const TTL_SECONDS: u64 = 3600;
const LOCK_SECONDS: u64 = 60;

const POLL: Duration = Duration::from_millis(100);

/// The status, value and token with which Cacheguard answers a read.
pub type Answer = (String, Option<Version>, Option<String>);

pub type Read = fn(&mut Connection, &Database, u32) -> Result<Version>;

pub const NAMES: [&str; 3] = ["GET/SETEX", "SET NX mutex", "Cacheguard"];
pub const READS: [Read; 3] = [plain, mutex, cacheguard];

/// Measures each way in turn.
pub fn compare<T>(mut measure: impl FnMut(&str, Read) -> Result<T>) -> Result<[T; 3]> {
    let [plain, mutex, cacheguard] = [0, 1, 2].map(|way| measure(NAMES[way], READS[way]));
    Ok([plain?, mutex?, cacheguard?])
}

fn plain(redis: &mut Connection, database: &Database, id: u32) -> Result<Version> {
    if let Some(row) = redis.get(key(id))? {
        return Ok(row);
    }
    let row = load(database, id)?;
    let () = redis.set_ex(key(id), row, TTL_SECONDS)?;
    Ok(row)
}

fn mutex(redis: &mut Connection, database: &Database, id: u32) -> Result<Version> {
    loop {
        if let Some(row) = redis.get(key(id))? {
            return Ok(row);
        }
        let lock = format!("lock:{id}");
        if cmd("SET").arg(&lock).arg(1).arg("NX").arg("EX").arg(LOCK_SECONDS).query(redis)? {
            // This looks again first, since the last holder may have stored the row just now.
            let row = plain(redis, database, id);
            let () = redis.del(&lock)?;
            return row;
        }
        thread::sleep(POLL);
    }
}

fn cacheguard(redis: &mut Connection, database: &Database, id: u32) -> Result<Version> {
    let key = key(id);
    let answer: Answer =
        cmd("CACHE.GETLOCK").arg(&key).arg(LOCK_SECONDS).arg("WAIT").arg("50s").query(redis)?;
    match answer {
        (_, Some(row), _) => Ok(row),
        (_, None, Some(token)) => {
            let row = load(database, id)?;
            // Refused if a writer has deleted the key since the lock was granted.
            let mut fill = cmd("CACHE.SETJITTER");
            fill.arg(&key).arg(row).arg(TTL_SECONDS).arg("TOKEN").arg(token).exec(redis)?;
            Ok(row)
        }
        (status, None, None) => bail!("CACHE.GETLOCK {key} answered {status}"),
    }
}

fn load(database: &Database, id: u32) -> Result<Version> {
    database.query(id)?.with_context(|| format!("product {id} does not exist"))
}
