//! Steady traffic for a fixed time: many readers and one writer, and a count of the old reads.
//!
//! A read is old if it began after an invalidation had been answered, and returned an earlier
//! version than that invalidation's.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use redis::Connection;

use crate::database::Version;
use crate::support::Server;

const LENGTH: Duration = Duration::from_secs(2);
/// What a reader does between two reads.
const REST: Duration = Duration::from_millis(10);

pub struct Traffic {
    pub readers: u32,
    pub keys: u32,
    pub write_every: Duration,
}

#[derive(Default)]
pub struct Reads {
    /// One for each read, sorted.
    pub latencies: Vec<Duration>,
    pub old: usize,
    pub without_a_row: usize,
}

impl Traffic {
    /// `write` updates a row, invalidates it and returns its version.
    pub fn run(
        &self,
        server: &Server,
        read: impl Fn(&mut Connection, u32) -> Result<Option<Version>> + Sync,
        write: impl Fn(&mut Connection, u32) -> Result<Version>,
    ) -> Result<Reads> {
        server.client().expect("FLUSHALL", "OK");
        let connections: Vec<_> = (0..self.readers).map(|_| server.client().connection).collect();
        let invalidated: Vec<_> = (0..self.keys).map(|_| AtomicU32::new(0)).collect();
        let start = Instant::now();

        let reader = |mut redis: Connection, first: u32| -> Result<Reads> {
            let mut reads = Reads::default();
            for id in (first..).map(|n| n % self.keys).take_while(|_| start.elapsed() < LENGTH) {
                let oldest_allowed = invalidated[id as usize].load(SeqCst);
                let began = Instant::now();
                let row = read(&mut redis, id)?;
                reads.latencies.push(began.elapsed());
                reads.old += usize::from(row.is_some_and(|row| row < oldest_allowed));
                reads.without_a_row += usize::from(row.is_none());
                thread::sleep(REST);
            }
            Ok(reads)
        };
        thread::scope(|scope| {
            let spawn = |(redis, first)| scope.spawn(move || reader(redis, first));
            let readers: Vec<_> = connections.into_iter().zip(0..).map(spawn).collect();
            // The writer goes on until the last reader is done, so that none gets a quiet key.
            let mut redis = server.client().connection;
            for turn in (1..).take_while(|_| !readers.iter().all(|reader| reader.is_finished())) {
                thread::sleep((self.write_every * turn).saturating_sub(start.elapsed()));
                let id = turn % self.keys;
                invalidated[id as usize].store(write(&mut redis, id)?, SeqCst);
            }
            let mut all = Reads::default();
            for reader in readers {
                let reads = reader.join().unwrap()?;
                all.latencies.extend(reads.latencies);
                all.old += reads.old;
                all.without_a_row += reads.without_a_row;
            }
            all.latencies.sort_unstable();
            Ok(all)
        })
    }
}
