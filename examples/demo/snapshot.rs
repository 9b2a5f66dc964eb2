//! A reader's transaction begins before an update, and misses after the writer's `DEL`. Its token is
//! good, but its view of the database is older than the token.

use std::time::Instant;

use anyhow::{Context, Result};
use redis::{Commands, cmd};
use rusqlite::Connection;

use crate::database::{Version, key};
use crate::report::{Claims, table};
use crate::support::{Server, wait_until};
use crate::way::Answer;

#[derive(Clone, Copy)]
enum Way {
    Plain,
    Token,
    Lag,
}

/// In WAL mode, a writer can commit while a reader keeps its snapshot.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE products (id INTEGER PRIMARY KEY, version INTEGER);
    INSERT INTO products VALUES (0, 1), (1, 1), (2, 1);";

struct Outcome {
    in_snapshot: Version,
    cached: Option<Version>,
    next: Version,
}

pub fn run(server: &Server, claims: &mut Claims) -> Result<()> {
    println!("\nSnapshot: a row goes from version 1 to 2 while a reader's transaction is open");
    let redis = &mut server.client().connection;
    let open = || Connection::open(server.dir().join("products.db"));
    let (reader, writer) = (open()?, open()?);
    writer.execute_batch(SCHEMA)?;
    begin_history(server);

    let [plain, token, lag] = [Way::Plain, Way::Token, Way::Lag].map(|way| -> Result<Outcome> {
        let id = way as u32;
        let began = Instant::now();
        reader.execute_batch("BEGIN")?;
        query(&reader, id)?; // SQLite takes the snapshot at the first read.

        writer.execute("UPDATE products SET version = 2 WHERE id = ?1", [id])?;
        let () = redis.del(key(id))?;

        let in_snapshot = read(redis, &reader, id, way, Some(began))?;
        reader.execute_batch("COMMIT")?;
        let cached = redis.get(key(id))?;
        Ok(Outcome { in_snapshot, cached, next: read(redis, &reader, id, way, None)? })
    });
    let outcomes = [plain?, token?, lag?];
    table(
        &["GET/SETEX", "token", "token, LAG"],
        &outcomes,
        &[
            ("version in the snapshot", |o| o.in_snapshot.to_string()),
            ("version that it caches", |o| o.cached.map_or("refused".into(), |v| v.to_string())),
            ("version for the next reader", |o| o.next.to_string()),
        ],
    );
    let [plain, token, lag] = &outcomes;
    claims.check("each snapshot has the old row", outcomes.iter().all(|o| o.in_snapshot == 1));
    claims
        .check("without LAG, the next reader gets the old row", [plain.next, token.next] == [1; 2]);
    claims.check("LAG refuses the old fill", lag.cached.is_none());
    claims.check("with LAG, the next reader gets the new row", lag.next == 2);
    Ok(())
}

/// The server's history of changes begins with the first `LAG`, and any older view is refused. Once
/// an unchanged key can be filled, a refusal is the update's doing.
fn begin_history(server: &Server) {
    let mut client = server.client();
    wait_until("a fill with LAG is stored", || {
        let token = client.lock("CACHE.GETLOCK unchanged");
        client.call(&format!("CACHE.SETJITTER unchanged 1 1h TOKEN {token} LAG 500ms"));
        client.call("CACHE.VALUE unchanged").matches("1")
    });
}

/// `began` is when the caller's transaction began, if it is in one.
fn read(
    redis: &mut redis::Connection,
    database: &Connection,
    id: u32,
    way: Way,
    began: Option<Instant>,
) -> Result<Version> {
    if let Way::Plain = way {
        if let Some(row) = redis.get(key(id))? {
            return Ok(row);
        }
        let row = query(database, id)?;
        let () = redis.set_ex(key(id), row, 3600)?;
        return Ok(row);
    }
    let (status, row, token): Answer = cmd("CACHE.GETLOCK").arg(key(id)).arg("1m").query(redis)?;
    // The view's age when the token arrived, rounded up.
    let lag = began.map(|began| format!("{}ms", began.elapsed().as_millis() + 1));
    let Some(token) = token else { return row.with_context(|| format!("the read was {status}")) };
    let row = query(database, id)?;
    let mut fill = cmd("CACHE.SETJITTER");
    fill.arg((key(id), row, "1h", "TOKEN", token));
    if let (Way::Lag, Some(lag)) = (way, lag) {
        fill.arg("LAG").arg(lag);
    }
    fill.exec(redis)?;
    Ok(row)
}

fn query(database: &Connection, id: u32) -> rusqlite::Result<Version> {
    database.query_one("SELECT version FROM products WHERE id = ?1", [id], |row| row.get(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lag_keeps_an_old_snapshots_row_out_of_the_cache() {
        let mut claims = Claims::default();
        run(&Server::start(), &mut claims).unwrap();
        assert_eq!((claims.checked, claims.failed), (4, 0));
    }
}
