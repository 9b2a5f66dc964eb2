//! The application: readers that load and fill, and writers that commit and invalidate.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rusqlite::Connection;

use super::history::{History, Invalidation, Read, Seen, Write};
use crate::support::{Client, PATIENCE, Reply, wait_until};

const ROWS: u32 = 6;
/// Values are padded, so that a small shortage of memory evicts only some of them.
pub const VALUE_BYTES: usize = 4000;

/// What the actors share.
pub struct World {
    /// Holds the server's socket and the database. Unlike a port, no other server can take it over
    /// during a restart.
    dir: PathBuf,
    fills_have_tokens: bool,
    history: Mutex<History>,
    pub over: AtomicBool,
}

impl World {
    pub fn new(dir: PathBuf, fills_have_tokens: bool) -> Self {
        let world = Self { dir, fills_have_tokens, history: Mutex::default(), over: false.into() };
        let database = world.database();
        let schema = "PRAGMA journal_mode = WAL;
                      CREATE TABLE rows (id INTEGER PRIMARY KEY, version INTEGER, present INTEGER)";
        database.execute_batch(schema).unwrap();
        for id in 0..ROWS {
            database.execute("INSERT INTO rows VALUES (?, 0, true)", [id]).unwrap();
            let write = Write { version: 0, present: true, began: Instant::now() };
            world.history().row(id).writes.push(write);
        }
        world
    }

    fn database(&self) -> Connection {
        let database = Connection::open(self.dir.join("rows.sqlite")).unwrap();
        database.busy_timeout(PATIENCE).unwrap();
        database.pragma_update(None, "synchronous", "OFF").unwrap();
        database
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }
}

pub struct Actor<'w> {
    world: &'w World,
    rng: StdRng,
    database: Connection,
    client: Option<Client>,
}

impl<'w> Actor<'w> {
    pub fn new(world: &'w World, rng: StdRng) -> Self {
        Self { world, rng, database: world.database(), client: None }
    }

    /// Repeats `step` on random rows, with pauses of up to `pause` ms.
    pub fn run(mut self, step: fn(&mut Self, u32), pause: u64) {
        while !self.world.over.load(Relaxed) {
            let id = self.rng.random_range(0..ROWS);
            step(&mut self, id);
            self.stall(pause);
        }
    }

    fn stall(&mut self, longest: u64) {
        sleep(Duration::from_micros(self.rng.random_range(0..=longest * 1000)));
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn count(&self, what: &'static str) {
        self.world.history().count(what);
    }

    /// `None` if a fault got in the way, in which case the command may or may not have run.
    fn call(&mut self, line: &str) -> Option<Reply> {
        let url = format!("redis+unix://{}/redis.sock", self.world.dir.display());
        let mut client = self.client.take().or_else(|| Client::connect(&url).ok())?;
        let command = redis::Cmd::new().arg(Vec::from_iter(line.split_whitespace())).clone();
        let sent = client.connection.send_packed_command(&command.get_packed_command());
        let reply = sent.and_then(|()| client.try_receive());
        assert!(!reply.as_ref().is_err_and(|error| error.is_timeout()), "{line:.80} hung");
        let reply = reply.ok()?;
        self.client = Some(client);
        let Reply::Error(error) = &reply else { return Some(reply) };
        assert!(error.starts_with("OOM") || error.starts_with("LOADING"), "{line:.80}: {error}");
        None
    }

    pub fn read(&mut self, id: u32) {
        let command = self.pick(&["CACHE.GETLOCK", "CACHE.LOGICALGET", "CACHE.GET"]);
        let mut line = format!("{command} row:{id}");
        if command != "CACHE.GET" {
            line += self.pick(&[" 10ms", " 40ms"]);
            line += self.pick(&["", " WAIT 5ms", " WAIT 200ms"]);
            line += self.pick(&["", "", " EARLY 150ms"]);
        }
        let began = Instant::now();
        let Some(answer) = self.call(&line) else { return };
        let ended = Instant::now();

        let version = || {
            let value = answer[1].text();
            let version = value.trim_end_matches('.').strip_prefix(&format!("{id}@"));
            assert_eq!(value.len(), VALUE_BYTES);
            version.expect("this row's value").parse().unwrap()
        };
        let (status, seen) = match answer[0].bytes() {
            b"hit" if answer[2] != Reply::Nil => ("early hit", Some(Seen::Fresh(version()))),
            b"hit" => ("hit", Some(Seen::Fresh(version()))),
            b"stale" if command != "CACHE.GETLOCK" => ("stale", Some(Seen::Stale(version()))),
            b"absent" => ("absent", Some(Seen::Absent)),
            b"miss" => ("miss", None),
            b"busy" => ("busy", None),
            b"shed" => ("shed", None),
            _ => panic!("{line}: {answer}"),
        };
        self.count(status);
        self.world.history().row(id).reads.extend(seen.map(|seen| Read { seen, began, ended }));
        if answer[2] != Reply::Nil {
            let token = answer[2].text();
            let new = self.world.history().tokens.insert(token.clone());
            assert!(new, "{token} was granted twice");
            self.load(id, &token);
        }
    }

    fn load(&mut self, id: u32, token: &str) {
        let query = "SELECT version, present FROM rows WHERE id = ?";
        let (version, present): (i64, bool) =
            self.database.query_row(query, [id], |row| row.try_into()).unwrap();
        match self.rng.random_range(0..20) {
            0 => {
                self.client = None;
                return self.count("loader died");
            }
            1 => {
                let how = self.pick(&["", "FAILED 20ms"]);
                self.call(&format!("CACHE.UNLOCK row:{id} {token} {how}"));
                return self.count("loader gave up");
            }
            2 => {
                self.stall(30);
                self.call(&format!("CACHE.RENEW row:{id} {token} 40ms"));
                self.stall(30);
            }
            3..8 => self.stall(150),
            _ => self.stall(2),
        }
        let value = format!("{:.<VALUE_BYTES$}", format!("{id}@{version}"));
        // The longer one outlasts a restart.
        let ttl = self.pick(&["200ms", "200ms", "4s"]);
        let mut line = match (present, self.rng.random()) {
            (false, _) => format!("CACHE.SETNULL row:{id} {ttl}"),
            (true, false) => format!("CACHE.SETJITTER row:{id} {value} {ttl}"),
            (true, true) => format!("CACHE.LOGICALSET row:{id} {value} 60ms STALE 300ms"),
        };
        if self.world.fills_have_tokens {
            line += &format!(" TOKEN {token}");
        }
        match self.call(&line) {
            Some(Reply::Nil) => self.count("fill refused"),
            Some(Reply::Int(0)) => self.count("fill outdated"),
            Some(_) => self.count("fill accepted"),
            None => {}
        }
    }

    pub fn write(&mut self, id: u32) {
        let (present, began) = (self.rng.random_ratio(4, 5), Instant::now());
        let update =
            "UPDATE rows SET version = version + 1, present = ? WHERE id = ? RETURNING version";
        // The history is held meanwhile, so that it has every version that a reader can find.
        let mut history = self.world.history();
        let version = self.database.query_row(update, (present, id), |row| row.get(0)).unwrap();
        history.row(id).writes.push(Write { version, present, began });
        drop(history);

        self.stall(3);
        let (command, options, window) = self.pick(&[
            ("DEL", "", 0),
            ("UNLINK", "", 0),
            ("CACHE.INVALIDATE", "", 0),
            ("CACHE.INVALIDATE", "AGAIN 30ms", 0),
            ("CACHE.INVALIDATE", "STALE 20ms", 20),
            ("CACHE.INVALIDATE", "STALE 200ms", 200),
            ("CACHE.INVALIDATE", "STALE 80ms AGAIN 30ms", 80),
        ]);
        let line = format!("{command} row:{id} {options}");
        wait_until("an invalidation is acknowledged", || {
            let acknowledged = self.call(&line).map(|_| Instant::now());
            let window = Duration::from_millis(window);
            let done =
                acknowledged.map(|acknowledged| Invalidation { version, window, acknowledged });
            self.world.history().row(id).invalidations.extend(done);
            acknowledged.is_some() || self.world.over.load(Relaxed)
        });
        self.count("write");
    }
}
