//! What is done to the server while the actors run.

use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use super::actors::VALUE_BYTES;
use crate::support::{Server, free_port};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Eviction,
    WritePause,
    KilledClients,
    Crash,
    /// `SHUTDOWN SAVE`, and a start from that RDB.
    Restart,
    Snapshot,
    AofRewrite,
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Eviction => "eviction",
            Self::WritePause => "write pause",
            Self::KilledClients => "killed clients",
            Self::Crash => "crash",
            Self::Restart => "restart",
            Self::Snapshot => "snapshot",
            Self::AofRewrite => "AOF rewrite",
        }
    }

    /// Returns whether it took effect.
    pub fn strike(self, server: &mut Server, rng: &mut StdRng) -> bool {
        let mut client = server.client();
        let length = rng.random_range(10..80);
        match self {
            Self::Eviction => {
                let evicted = client.stat("evicted_keys");
                let used = client.stat("used_memory") - client.stat("mem_not_counted_for_evict");
                let shortage = rng.random_range(1..4 * VALUE_BYTES as i64);
                client.configure("maxmemory", &(used - shortage).to_string());
                sleep(Duration::from_millis(length));
                client.configure("maxmemory", "0");
                return client.stat("evicted_keys") > evicted;
            }
            Self::WritePause => _ = client.expect(&format!("CLIENT PAUSE {length} WRITE"), "OK"),
            Self::KilledClients => return client.call("CLIENT KILL TYPE normal").int() > 0,
            Self::Crash => {
                server.kill();
                relaunch(server);
            }
            Self::Restart => {
                server.shutdown();
                relaunch(server);
            }
            Self::Snapshot => _ = client.expect("SAVE", "OK"),
            Self::AofRewrite => server.rewrite_aof(),
        }
        true
    }
}

fn relaunch(server: &mut Server) {
    server.port = free_port();
    server.launch();
}
