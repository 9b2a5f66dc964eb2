//! Readers, which note what the cache answers, and load and fill when they are given a token.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::actors::{Actor, decode, encode};
use super::history::{Read, Seen};
use super::world::Row;
use super::world::Workload::{CacheAside, HotRow, LaggingReplica, Pages, WriteThrough};
use crate::support::Reply;

/// There are fewer pages than rows, so that readers meet on them.
const PAGES: u32 = 3;

struct Lock {
    id: u32,
    token: String,
    floor: Option<i64>,
}

impl Actor<'_> {
    fn key(&self, id: u32) -> String {
        if self.world.workload == Pages {
            format!("page:{}", id % PAGES)
        } else {
            format!("row:{id}")
        }
    }

    pub fn read(&mut self, id: u32) {
        match self.rng.random_range(0..10) {
            0 | 1 => self.read_fresh(id),
            2 if self.world.workload == CacheAside => self.read_batch(id),
            _ => self.read_or_load(id),
        }
    }

    fn read_fresh(&mut self, id: u32) {
        let line = format!("CACHE.FRESH {} {}", self.key(id), self.pick(&["", "20ms"]));
        let began = Instant::now();
        if let Some(value) = self.call(&line).filter(|value| *value != Reply::Nil) {
            self.count("hit by FRESH");
            self.note(id, &value, Seen::Fresh, began);
        }
    }

    /// Locks three rows as one load, and queries them before it fills any.
    fn read_batch(&mut self, first: u32) {
        let options = format!("40ms BATCH {:x}", self.rng.random::<u64>());
        let rows = self.world.workload.rows();
        let locks: Vec<_> = (first..first + 3)
            .filter_map(|id| self.ask("CACHE.GETLOCK", id % rows, &options))
            .collect();
        if locks.len() > 1 {
            self.count("batch");
        }
        let loaded: Vec<_> = locks.iter().map(|lock| self.query(lock)).collect();
        self.stall(20);
        locks.iter().zip(loaded).for_each(|(lock, rows)| self.fill(lock, &rows));
    }

    fn read_or_load(&mut self, id: u32) {
        let command = self.pick(
            &["CACHE.GETLOCK", "CACHE.LOGICALGET", "CACHE.GET"]
                [..2 + usize::from(self.world.peeks)],
        );
        let options = match self.world.workload {
            _ if command == "CACHE.GET" => String::new(),
            HotRow => "200ms WAIT 500ms".into(),
            // Its values never run out, so only an early refresh races with the writers.
            WriteThrough => "40ms EARLY 2h".into(),
            _ => [
                self.pick(&["10ms", "40ms"]),
                self.pick(&["", "WAIT 5ms", "WAIT 200ms"]),
                self.pick(&["", "", "EARLY 150ms"]),
            ]
            .join(" "),
        };
        if let Some(lock) = self.ask(command, id, &options) {
            self.load(&lock);
        }
    }

    /// Sends a read and notes its answer.
    fn ask(&mut self, command: &str, id: u32, options: &str) -> Option<Lock> {
        let with_version = if self.world.has_versions() { "WITHVERSION" } else { "" };
        let line = format!("{command} {} {options} WITHTTL {with_version}", self.key(id));
        let began = Instant::now();
        let answer = self.call(&line)?;

        let granted = answer[2] != Reply::Nil;
        let status = match answer[0].bytes() {
            b"hit" | b"absent" if answer[3] == Reply::Int(0) => "handed over",
            b"hit" if granted => "early hit",
            b"hit" => "hit",
            b"stale" if command != "CACHE.GETLOCK" => "stale",
            b"absent" => "absent",
            b"miss" => "miss",
            b"busy" => "busy",
            b"shed" => "shed",
            _ => panic!("{line}: {answer}"),
        };
        self.count(status);
        match answer[0].bytes() {
            b"hit" => self.note(id, &answer[1], Seen::Fresh, began),
            b"stale" => self.note(id, &answer[1], Seen::Stale, began),
            b"absent" => {
                let read = Read { seen: Seen::Absent, began, ended: Instant::now() };
                self.world.history().row(id).reads.push(read);
            }
            _ => {}
        }
        let token = granted.then(|| answer[2].text())?;
        assert!(self.world.history().tokens.insert(token.clone()), "{token} was granted twice");
        let floor = answer.items().get(4).filter(|floor| **floor != Reply::Nil).map(Reply::int);
        Some(Lock { id, token, floor })
    }

    /// Records a read of each row in `value`.
    fn note(&self, asked: u32, value: &Reply, seen: fn(i64) -> Seen, began: Instant) {
        let ended = Instant::now();
        for (id, version) in decode(value) {
            assert!(id == asked || self.world.workload == Pages, "row {asked} gave row {id}");
            self.world.history().row(id).reads.push(Read { seen: seen(version), began, ended });
        }
    }

    fn load(&mut self, lock: &Lock) {
        let (key, token) = (self.key(lock.id), &lock.token);
        let rows = self.query(lock);
        if self.world.workload == HotRow {
            let entry = self.call(&format!("CACHE.INSPECT {key}"));
            if entry.is_some_and(|entry| entry != Reply::Nil && entry.get("pass-ms").is_some()) {
                self.count("load in a pass");
            }
        }
        match self.rng.random_range(0..20) {
            0 => {
                self.client = None;
                return self.count("loader died");
            }
            1 => {
                let how = self.pick(&["", "FAILED 20ms"]);
                self.call(&format!("CACHE.UNLOCK {key} {token} {how}"));
                return self.count("loader gave up");
            }
            2 => {
                self.stall(30);
                self.call(&format!("CACHE.RENEW {key} {token} 40ms"));
                self.stall(30);
            }
            3 | 4 => {
                self.stall(5);
                if self.call(&format!("CACHE.UNLOCK {key} {token} PASS 30ms"))
                    == Some(Reply::Int(1))
                {
                    self.count("passed");
                }
                return;
            }
            _ if self.world.workload == HotRow => self.stall(30),
            5..10 => self.stall(150),
            _ => self.stall(2),
        }
        self.fill(lock, &rows);
    }

    fn query(&mut self, lock: &Lock) -> Vec<Row> {
        let (world, rows) = (self.world, self.world.workload.rows());
        let query = |id, lag| world.query(&self.database, id, Duration::from_millis(lag));
        match world.workload {
            Pages => {
                let first = self.rng.random_range(0..rows);
                vec![query(first, 0), query((first + 1) % rows, 0)]
            }
            LaggingReplica => {
                let row = query(lock.id, self.rng.random_range(0..100));
                // A missing row has no version to show that it is recent. Only the primary can tell.
                let ask_primary = lock.floor.is_some() && !row.present;
                vec![if ask_primary { query(lock.id, 0) } else { row }]
            }
            _ => vec![query(lock.id, 0)],
        }
    }

    fn fill(&mut self, lock: &Lock, rows: &[Row]) {
        let (workload, defended) = (self.world.workload, self.world.defended);
        let (key, value) = (self.key(lock.id), encode(rows));
        let present = workload == Pages || rows[0].present;
        // The longer one outlasts a restart.
        let ttl = self.pick(&["200ms", "200ms", "4s"]);
        let mut line = match (present, self.rng.random()) {
            // Without a hold, a floor lasts only while its value is fresh.
            _ if workload == WriteThrough => write_through(&key, rows[0]),
            (false, _) => format!("CACHE.SETNULL {key} {ttl}"),
            (true, false) => format!("CACHE.SETJITTER {key} {value} {ttl}"),
            (true, true) => format!("CACHE.LOGICALSET {key} {value} 60ms STALE 300ms"),
        };
        if defended || workload != CacheAside {
            line += &format!(" TOKEN {}", lock.token);
        }
        let version = if present { Some(rows[0].version) } else { lock.floor };
        if let Some(version) = version.filter(|_| self.world.has_versions()) {
            line += &format!(" VERSION {version}");
        }
        if workload == Pages && defended {
            line += &format!(" TAGS 2 row:{} row:{}", rows[0].id, rows[1].id);
        } else if workload == Pages {
            rows.iter().for_each(|row| _ = self.call(&format!("SADD row:{} {key}", row.id)));
        }
        let Some(reply) = self.call(&line) else { return };
        self.count(match reply {
            Reply::Nil if version < lock.floor => "old row refused",
            Reply::Nil => "fill refused",
            Reply::Int(0) => "fill outdated",
            _ if !present && lock.floor.is_some() => "floor vouched for",
            _ => "fill accepted",
        });
    }
}

/// Stores the row, or its absence, for longer than any run.
pub fn write_through(key: &str, row: Row) -> String {
    if row.present {
        format!("CACHE.SETJITTER {key} {} 1h 0", encode(&[row]))
    } else {
        format!("CACHE.SETNULL {key} 1h 0")
    }
}
