//! Readers in SQLite's snapshots, and writers that open a change, commit, close it and confirm.

use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;

use super::super::actors::{Actor, decode, encode};
use super::super::history::{Invalidation, Read, Seen};
use super::super::world::{Row, World};
use crate::support::{Client, Reply};

/// Every key is in this slot.
pub const SLOT: &str = "{row}";
const OPEN_FOR: Duration = Duration::from_millis(150);

#[derive(Clone, Copy)]
pub struct Defences {
    pub lag: bool,
    pub open: bool,
    pub marks: bool,
}

/// From when no read may be given the old row.
#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    FromCommit,
    /// Where a failover or a slot's move can lose an `OPEN`.
    FromConfirmation,
}

pub struct Application<'w> {
    world: &'w World,
    defences: Defences,
    promise: Promise,
    /// The primary's address, and how many times it has failed.
    primary: RwLock<(String, u32)>,
}

impl<'w> Application<'w> {
    pub fn new(world: &'w World, url: String, defences: Defences, promise: Promise) -> Self {
        Self { world, defences, promise, primary: RwLock::new((url, 0)) }
    }

    /// `fault` returns the address of the next primary.
    pub fn fail(&self, fault: impl FnOnce() -> String) {
        let mut primary = self.primary.write().unwrap();
        *primary = (fault(), primary.1 + 1);
    }

    fn failures(&self) -> u32 {
        self.primary.read().unwrap().1
    }
}

pub struct Thread<'a> {
    application: &'a Application<'a>,
    actor: Actor<'a>,
    /// The count of failures when it connected.
    connected_after: u32,
    unconfirmed: Vec<(Row, Reply)>,
}

fn key(id: u32) -> String {
    format!("{SLOT}:{id}")
}

impl<'a> Thread<'a> {
    pub fn new(application: &'a Application, rng: StdRng) -> Self {
        let actor = Actor::new(application.world, rng);
        Self { application, actor, connected_after: 0, unconfirmed: Vec::new() }
    }

    /// Follows redirections. `None` if a fault got in the way.
    fn call(&mut self, line: &str) -> Option<Reply> {
        let (url, failures) = self.application.primary.read().unwrap().clone();
        let kept = self.actor.client.take().filter(|_| self.connected_after == failures);
        self.connected_after = failures;
        let mut client = kept.or_else(|| Client::connect(&url).ok())?;
        let send = |client: &mut Client, line: &str| {
            client.connection.send_packed_command(&Client::pack_all(&[line.into()])).ok()?;
            client.try_receive().ok()
        };
        let mut reply = send(&mut client, line)?;
        while let Reply::Error(error) = &reply {
            let words = Vec::from_iter(error.split(' '));
            let [kind @ ("MOVED" | "ASK"), _, address] = words[..] else {
                let passing = ["LOADING", "READONLY", "TRYAGAIN", "UNBLOCKED"];
                assert!(passing.contains(&words[0]), "{line:.80}: {error}");
                return None;
            };
            self.actor.count("redirected");
            client = Client::connect(&format!("redis://{address}")).ok()?;
            if kind == "ASK" {
                send(&mut client, "ASKING")?;
            }
            reply = send(&mut client, line)?;
        }
        self.actor.client = Some(client);
        Some(reply)
    }

    fn any_row(&mut self) -> u32 {
        self.actor.rng.random_range(0..self.actor.world.workload.rows())
    }

    pub fn read(&mut self) {
        let (id, view) = (self.any_row(), Instant::now());
        // SQLite takes its snapshot at the first query.
        self.actor.database.execute_batch("BEGIN").unwrap();
        self.actor.world.query(&self.actor.database, id, Duration::ZERO);
        let longest = self.actor.pick(&[2, 40]);
        self.actor.stall(longest);
        self.read_in_view(id, view);
        self.actor.database.execute_batch("COMMIT").unwrap();
    }

    fn read_in_view(&mut self, id: u32, view: Instant) -> Option<()> {
        let (world, has_lag) = (self.actor.world, self.application.defences.lag);
        let lag = || if has_lag { view.elapsed().as_millis() + 1 } else { 0 };
        let began = Instant::now();
        let read = format!("CACHE.GETLOCK {} 100ms WAIT 100ms WITHTTL LAG {}ms", key(id), lag());
        let answer = self.call(&read)?;
        if answer[0].matches("hit") {
            // A row that is handed over may be as old as the reader's own view.
            let is_handed_over = answer[3] == Reply::Int(0);
            let began = if is_handed_over { view } else { began };
            let seen = Seen::Fresh(decode(&answer[1])[0].1);
            world.history().row(id).reads.push(Read { seen, began, ended: Instant::now() });
            self.actor.count(if is_handed_over { "handed over" } else { "hit" });
        } else if answer[2] != Reply::Nil {
            let (token, lag) = (&answer[2], lag());
            let value = encode(&[world.query(&self.actor.database, id, Duration::ZERO)]);
            self.actor.stall(10);
            let fill = format!("CACHE.SETJITTER {} {value} 1h TOKEN {token} LAG {lag}ms", key(id));
            let is_refused = self.call(&fill)? == Reply::Nil;
            self.actor.count(if is_refused { "fill refused" } else { "fill accepted" });
        }
        Some(())
    }

    pub fn write(&mut self) {
        self.actor.stall(150);
        self.confirm();
        let (id, change) = (self.any_row(), self.actor.rng.random::<u64>());
        let (application, began) = (self.application, Instant::now());
        let failures = application.failures();
        let open = format!("CACHE.INVALIDATE {} OPEN {change} {OPEN_FOR:?}", key(id));
        if application.defences.open && self.call(&open).is_none() {
            return;
        }
        self.actor.stall(10);
        let row = application.world.commit(&self.actor.database, id, true);
        let is_within = began.elapsed() < OPEN_FOR && application.failures() == failures;
        if is_within && application.promise == Promise::FromCommit {
            self.promise(row);
        }
        if self.actor.rng.random_ratio(1, 5) {
            return self.actor.count("writer died");
        }
        self.actor.stall(10);
        self.close(row, change);
    }

    fn close(&mut self, row: Row, change: u64) {
        let close = format!("CACHE.INVALIDATE {} CLOSE {change} WITHMARK", key(row.id));
        while !self.actor.world.over.load(Relaxed) {
            match self.call(&close) {
                Some(reply) if reply[1] == Reply::Nil || !self.application.defences.marks => {
                    return self.promise(row);
                }
                Some(reply) => return self.unconfirmed.push((row, reply[1].clone())),
                None => self.actor.stall(10),
            }
        }
    }

    fn confirm(&mut self) {
        for (row, mark) in std::mem::take(&mut self.unconfirmed) {
            match self.call(&format!("CACHE.CONFIRM {} {mark}", key(row.id))) {
                Some(reply) if reply.matches("safe") => {
                    self.actor.count("mark safe");
                    self.promise(row);
                }
                Some(reply) if reply.matches("lost") => {
                    self.actor.count("mark lost");
                    self.close(row, 0);
                }
                _ => self.unconfirmed.push((row, mark)),
            }
        }
    }

    fn promise(&self, Row { id, version, .. }: Row) {
        let done = Invalidation { version, window: Duration::ZERO, acknowledged: Instant::now() };
        self.actor.world.history().row(id).invalidations.push(done);
    }
}
