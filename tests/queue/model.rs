//! Writers, two unreliable workers, deletes, refills and restarts, seeded, on a real server.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Client, Reply, Server};

const KEYS: usize = 4;

/// `None` is a row that has been deleted.
type Row = Option<i64>;

struct Work {
    key: usize,
    value: Row,
    sequence: i64,
    written: bool,
}

struct World {
    c: Client,
    /// A row and the sequence that wrote it, which outlives a delete.
    database: [(Row, i64); KEYS],
    truth: [Row; KEYS],
    workers: [Vec<Work>; 2],
    /// Readers that have read the database and not yet filled: key, value and token.
    loads: Vec<(usize, i64, String)>,
}

impl World {
    fn begin_load(&mut self, key: usize) {
        if let Reply::Bytes(token) = &self.c.call(&format!("CACHE.GETLOCK {key} 1ms"))[2] {
            let count = self.database[key].0.unwrap_or(0);
            self.loads.push((key, count, String::from_utf8_lossy(token).into()));
        }
    }

    fn finish_load(&mut self, index: usize) {
        let (key, value, token) = self.loads.remove(index);
        self.c.call(&format!("CACHE.SETJITTER {key} {value} 1h TOKEN {token}"));
    }

    fn increment(&mut self, key: usize) {
        match self.c.call(&format!("CACHE.WBINCRBY q {key} 1")) {
            Reply::Nil => self.begin_load(key),
            count => {
                self.truth[key] = Some(self.truth[key].unwrap_or(0) + 1);
                assert_eq!(Some(count.int()), self.truth[key]);
            }
        }
    }

    fn claim(&mut self, worker: usize, options: &str) {
        let work = |item: &Reply| Work {
            key: item[0].int() as usize,
            value: (item[1] != Reply::Nil).then(|| item[1].int()),
            sequence: item[2].int(),
            written: false,
        };
        self.workers[worker]
            .extend(self.c.call(&format!("CACHE.WBCLAIM q {options}")).items().iter().map(work));
    }

    fn advance(&mut self, worker: usize, index: usize) {
        let work = self.workers[worker].swap_remove(index);
        if work.written {
            self.c.call(&format!("CACHE.WBACK q 1h {} {}", work.key, work.sequence)).int();
            return;
        }
        if work.sequence > self.database[work.key].1 {
            self.database[work.key] = (work.value, work.sequence);
        }
        self.workers[worker].push(Work { written: true, ..work });
    }
}

#[test]
fn the_database_ends_at_the_last_acknowledged_write_and_counters_are_exact() {
    for (seed, config) in
        [(1, ""), (2, "appendonly yes"), (3, "appendonly yes\naof-use-rdb-preamble no")]
    {
        let (mut rng, mut server) = (StdRng::seed_from_u64(seed), Server::with(config));
        let mut world = World {
            c: server.client(),
            database: [(None, 0); KEYS],
            truth: [None; KEYS],
            workers: [vec![], vec![]],
            loads: vec![],
        };
        for step in 1..6000 {
            let (key, worker) = (rng.random_range(0..KEYS), rng.random_range(0..2));
            let (held, loading) = (world.workers[worker].len(), world.loads.len());
            match rng.random_range(0..24) {
                0..=3 => world.increment(key),
                4 => {
                    let value = rng.random_range(0..1000);
                    world.truth[key] = Some(value);
                    world.c.expect(&format!("CACHE.WBSET q {key} {value}"), "OK");
                }
                5..=8 => world.claim(worker, "2 1ms"),
                9..=17 if held > 0 => world.advance(worker, rng.random_range(0..held)),
                18 => world.workers[worker].clear(),
                19 => _ = world.c.call(&format!("DEL {key}")),
                20 => world.begin_load(key),
                21..=22 if loading > 0 => world.finish_load(rng.random_range(0..loading)),
                23 => {
                    world.truth[key] = None;
                    world.c.expect(&format!("CACHE.WBDEL q {key}"), "OK");
                    world.c.expect(&format!("CACHE.GET {key}"), "[absent nil nil]");
                }
                _ => {}
            }
            if step % 2000 == 0 {
                if seed == 3 {
                    server.rewrite_aof();
                }
                server.restart();
                world.c = server.client();
            }
        }
        while world.c.stat("cache_wb_backlog") > 0 {
            world.claim(0, "10 1h WAIT 1h");
            while !world.workers[0].is_empty() {
                world.advance(0, 0);
            }
        }
        assert_eq!(world.database.map(|row| row.0), world.truth, "seed {seed}");
    }
}
