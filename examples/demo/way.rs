//! Four ways to read through a cache, as an application would write them.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::{Commands, Connection, cmd};

use crate::database::{Database, Version, key};
use crate::support::Server;

/// Both outlast any run, so that no figure depends on something running out.
const TTL_SECONDS: u64 = 3600;
const LOCK_SECONDS: u64 = 60;

const POLL: Duration = Duration::from_millis(100);

/// The status, value and token with which Cacheguard answers a read.
pub type Answer = (String, Option<Version>, Option<String>);

pub type Read = fn(&mut Connection, &Database, u32) -> Result<Version>;

pub const NAMES: [&str; 4] = ["GET/SETEX", "SET NX mutex", "IFEQ lease", "Cacheguard"];
pub const READS: [Read; 4] = [plain, mutex, lease::<true>, cacheguard];

/// Measures each way in turn.
pub fn compare<T>(
    server: &Server,
    mut measure: impl FnMut(&str, Read) -> Result<T>,
) -> Result<[T; 4]> {
    let mut reads = READS;
    if !server.has_ifeq() {
        println!("  (This server has no SET IFEQ, so a script stands in for it.)");
        reads[2] = lease::<false>;
    }
    let [plain, mutex, lease, cacheguard] = [0, 1, 2, 3].map(|way| measure(NAMES[way], reads[way]));
    Ok([plain?, mutex?, lease?, cacheguard?])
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

/// The lease lies in the key itself, so a writer's `DEL` voids it, as it does Cacheguard's lock.
fn lease<const HAS_IFEQ: bool>(
    redis: &mut Connection,
    database: &Database,
    id: u32,
) -> Result<Version> {
    const IFEQ: &str = "if redis.call('GET', KEYS[1]) == ARGV[2] then \
                        redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[3]) end";
    let (key, lease) = (key(id), format!("lease:{:x}", rand::random::<u128>()));
    loop {
        let mut take = cmd("SET");
        take.arg(&key).arg(&lease).arg("NX").arg("GET").arg("EX").arg(LOCK_SECONDS);
        match take.query::<Option<String>>(redis)? {
            None => break,
            Some(other) if other.starts_with("lease:") => thread::sleep(POLL),
            Some(row) => return Ok(row.parse()?),
        }
    }
    let row = load(database, id)?;
    if HAS_IFEQ {
        cmd("SET")
            .arg(&key)
            .arg(row)
            .arg("IFEQ")
            .arg(lease)
            .arg("EX")
            .arg(TTL_SECONDS)
            .exec(redis)?;
    } else {
        cmd("EVAL").arg(IFEQ).arg(1).arg(&key).arg(row).arg(lease).arg(TTL_SECONDS).exec(redis)?;
    }
    Ok(row)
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
