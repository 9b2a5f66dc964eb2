//! The harness: real servers, and a client whose replies read like the manual.
// The demo and the benchmarks include this module too, and each uses a part of it.
#![allow(dead_code, unused_imports)]

mod client;
pub mod cluster;
pub mod copies;
pub mod gates;
pub mod instance;
mod ports;
mod reply;
pub mod scenes;
pub mod seeded;
pub mod sentinel;
mod server;

pub use client::Client;
pub use ports::free_port;
pub use reply::Reply;
pub use server::{Server, module_path, server_binary};

use std::time::{Duration, Instant};

/// How long anything may take before it counts as hung. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
