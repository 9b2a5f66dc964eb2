//! A write-behind worker: moves counters from a Cacheguard queue into SQLite.
//!
//!     worker redis://127.0.0.1:6379 likes:queue likes.db
//!
//! The server needs `appendonly yes`, or it refuses the writes that fill the queue.
//!
//! Run as many as you like and kill them at any moment. A claim that is not acknowledged is
//! delivered again, and the sequence check makes a repeated or late write harmless.

use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use rusqlite::Connection;

const BATCH: usize = 500;
/// How long a dead worker's claim stays out of reach. Keep it above the time a batch takes.
const LOCK_TTL: &str = "3s";
/// How long a counter stays cached once the database has it.
const CLEAN_TTL: &str = "1h";
/// The rest after a short batch. The longer it is, the more writes coalesce.
const PAUSE: Duration = Duration::from_millis(200);

/// A deleted counter keeps its row, with a null value, so that its sequence still refuses older writes.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS counters (
        key TEXT PRIMARY KEY, value INTEGER, sequence INTEGER NOT NULL
    )";

/// A worker can stall past its claim and write after its successor has. The `WHERE` clause is
/// what stops that older value from replacing the newer one.
const UPSERT: &str = "
    INSERT INTO counters (key, value, sequence) VALUES (?1, ?2, ?3)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, sequence = excluded.sequence
    WHERE excluded.sequence > counters.sequence";

/// Key, value and sequence. A delete has no value.
type Write = (String, Option<i64>, i64);

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [url, queue, path] = args.as_slice() else {
        bail!("usage: worker REDIS-URL QUEUE SQLITE-FILE");
    };
    let mut redis = redis::Client::open(url.as_str())
        .and_then(|client| client.get_connection())
        .context("connecting to Redis")?;
    let mut database = Connection::open(path)?;
    database.busy_timeout(Duration::from_secs(60))?;
    database.execute_batch(SCHEMA)?;

    loop {
        let mut claim = redis::cmd("CACHE.WBCLAIM");
        claim.arg(queue).arg(BATCH).arg(LOCK_TTL).arg("WAIT").arg("30s");
        let claimed: Vec<redis::Value> = claim.query(&mut redis)?;
        let writes: Vec<Write> = claimed.iter().filter_map(counter).collect();
        if writes.is_empty() {
            continue;
        }

        // Commit first: an acknowledged write is never delivered again.
        store(&mut database, &writes)?;
        let mut ack = redis::cmd("CACHE.WBACK");
        ack.arg(queue).arg(CLEAN_TTL);
        for (key, _, sequence) in &writes {
            ack.arg(key).arg(sequence);
        }
        ack.exec(&mut redis)?;

        if writes.len() < BATCH {
            thread::sleep(PAUSE);
        }
    }
}

/// A write that is no counter stays unacknowledged, so that it is not lost, and holds up no other.
fn counter(claimed: &redis::Value) -> Option<Write> {
    redis::from_redis_value_ref(claimed)
        .inspect_err(|_| eprintln!("not a counter: {claimed:?}"))
        .ok()
}

fn store(database: &mut Connection, writes: &[Write]) -> rusqlite::Result<()> {
    let transaction = database.transaction()?;
    for (key, value, sequence) in writes {
        transaction.prepare_cached(UPSERT)?.execute((key, value, sequence))?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table after each write has been stored in turn, as a batch of its own.
    fn table_after(writes: &[(&str, Option<i64>, i64)]) -> Vec<Write> {
        let mut database = Connection::open_in_memory().unwrap();
        database.execute_batch(SCHEMA).unwrap();
        for &(key, value, sequence) in writes {
            store(&mut database, &[(key.into(), value, sequence)]).unwrap();
        }
        let mut select = database.prepare("SELECT * FROM counters ORDER BY key").unwrap();
        select.query_map((), |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn a_later_sequence_wins_even_with_a_lower_value() {
        assert_eq!(
            table_after(&[("a", Some(7), 1), ("a", Some(6), 2)]),
            [("a".into(), Some(6), 2)]
        );
    }

    #[test]
    fn a_stalled_worker_cannot_undo_its_successor() {
        let table = table_after(&[("a", Some(5), 1), ("a", Some(9), 3), ("a", Some(7), 2)]);
        assert_eq!(table, [("a".into(), Some(9), 3)]);
    }

    #[test]
    fn a_stalled_worker_cannot_bring_back_a_deleted_counter_or_delete_a_new_one() {
        assert_eq!(table_after(&[("a", None, 2), ("a", Some(5), 1)]), [("a".into(), None, 2)]);
        assert_eq!(table_after(&[("a", Some(1), 3), ("a", None, 2)]), [("a".into(), Some(1), 3)]);
    }

    #[test]
    fn a_value_that_is_no_counter_is_passed_over() {
        let text = |text: &str| redis::Value::BulkString(text.into());
        let claimed = |value| redis::Value::Array(vec![text("a"), value, redis::Value::Int(1)]);
        assert_eq!(
            [text("abc"), text("7"), redis::Value::Nil].map(|value| counter(&claimed(value))),
            [None, Some(("a".into(), Some(7), 1)), Some(("a".into(), None, 1))]
        );
    }

    #[test]
    fn a_write_delivered_twice_counts_once() {
        assert_eq!(
            table_after(&[("a", Some(7), 1), ("a", Some(7), 1)]),
            [("a".into(), Some(7), 1)]
        );
    }

    #[test]
    fn each_key_has_its_own_sequence_and_is_only_data() {
        let odd = "b'); DROP TABLE counters; --";
        let table = table_after(&[("a", Some(1), 9), (odd, Some(2), 3)]);
        assert_eq!(table, [("a".into(), Some(1), 9), (odd.into(), Some(2), 3)]);
    }
}
