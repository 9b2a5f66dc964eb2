//! Steady traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use super::{Client, Server, wait_until};

/// An application instance that makes requests in a loop, and fails on any error or wrong value.
pub struct Instance {
    stop: Arc<AtomicBool>,
    rounds: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

impl Instance {
    pub fn start(server: &Server, request: impl Fn(&mut Client, u64) + Send + 'static) -> Self {
        let (stop, rounds) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (mut client, stopped, done) = (server.client(), stop.clone(), rounds.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                request(&mut client, done.fetch_add(1, Relaxed));
            }
        });
        Self { stop, rounds, thread }
    }

    pub fn keeps_working(&self) {
        let goal = self.rounds.load(Relaxed) + 300;
        wait_until("the instance serves", || {
            self.rounds.load(Relaxed) > goal || self.thread.is_finished()
        });
        assert!(!self.thread.is_finished(), "the instance met an error");
    }

    pub fn stop(self) {
        self.stop.store(true, Relaxed);
        self.thread.join().unwrap();
    }
}
