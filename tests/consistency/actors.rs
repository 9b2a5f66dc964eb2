//! One thread of the application, with its connections. `readers` and `writers` have its steps.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rusqlite::Connection;

use super::world::{Row, World};
use crate::support::{Client, Reply};

/// Values are padded, so that a small shortage of memory evicts only some of them.
pub const VALUE_BYTES: usize = 4000;

/// A value names each of its rows and that row's version.
pub fn encode(rows: &[Row]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| format!("{}@{}", row.id, row.version)).collect();
    format!("{:.<VALUE_BYTES$}", rows.join(","))
}

pub fn decode(value: &Reply) -> Vec<(u32, i64)> {
    let value = value.text();
    assert_eq!(value.len(), VALUE_BYTES);
    let rows = value.trim_end_matches('.').split(',').map(|row| row.split_once('@').unwrap());
    rows.map(|(id, version)| (id.parse().unwrap(), version.parse().unwrap())).collect()
}

pub struct Actor<'w> {
    pub world: &'w World,
    pub rng: StdRng,
    pub database: Connection,
    pub client: Option<Client>,
}

impl<'w> Actor<'w> {
    pub fn new(world: &'w World, rng: StdRng) -> Self {
        Self { world, rng, database: world.database(), client: None }
    }

    /// Repeats `step` on random rows, with pauses of up to `pause` ms.
    pub fn run(mut self, step: fn(&mut Self, u32), pause: u64) {
        while !self.world.over.load(Relaxed) {
            let id = self.rng.random_range(0..self.world.workload.rows());
            step(&mut self, id);
            self.stall(pause);
        }
    }

    pub fn stall(&mut self, longest: u64) {
        sleep(Duration::from_micros(self.rng.random_range(0..=longest * 1000)));
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    pub fn count(&self, what: &'static str) {
        self.world.history().count(what);
    }

    /// `None` if a fault got in the way, in which case the command may or may not have run.
    pub fn call(&mut self, line: &str) -> Option<Reply> {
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
}
