//! What can be asked of the server at any time. None of it runs another module's code, so a key may
//! be open meanwhile, and the keyspace may be in mid-change.

use std::ffi::CStr;

use super::flags::Flags;
use super::text::Argument;
use crate::time::Millis;

pub trait Host {
    /// The time of the running command. Like key expiry, it may stand still within a transaction.
    fn now(&self) -> Millis;
    fn precise_now(&self) -> Millis;
    fn unix_micros(&self) -> i64;
    /// Time since some fixed moment, whatever is done to the system's clock.
    fn monotonic(&self) -> Millis;
    fn monotonic_micros(&self) -> i64 {
        self.monotonic() * 1000
    }
    /// Whether a job that began at this monotonic time should let the server get back to its clients.
    /// The clock is rounded down, so that is after one to two milliseconds.
    fn has_run_too_long(&self, began: Millis) -> bool {
        self.monotonic() >= began + 2
    }
    /// Differs on every node and in every run.
    fn seed(&self) -> [u8; 32];
    /// Has the one timer run no later than `time`: if that is past, as soon as the server has
    /// answered the commands that it has read.
    fn run_timer_by(&self, time: Millis);

    /// Those that concern no client.
    fn flags(&self) -> Flags;
    /// Unlike the flag, this is also true of a cluster replica that has just started and not yet
    /// turned to its primary.
    fn is_replica(&self) -> bool;
    /// True under `CLIENT PAUSE`, `FAILOVER` or a shutdown, when a write from a timer crashes the server.
    fn writes_paused(&self) -> bool;
    /// The share of `maxmemory` in use as eviction reckons it, or zero without `maxmemory`.
    fn used_memory_ratio(&self) -> f64;
    /// A field of `INFO`. This is slow: the server renders the whole section.
    fn info(&self, section: Section, field: &CStr) -> Option<String>;
    /// Over all databases. This is slow too.
    fn key_counts(&self) -> KeyCounts;
    fn has_database(&self, db: i32) -> bool;
    /// Whether an RDB holds [`Native::save_aux`](super::Native::save_aux), as it does from Redis 7.2.
    fn saves_aux(&self) -> bool;
    /// As `id=7 name=shop-3 addr=10.0.0.5:41234`.
    fn describe_client(&self, id: u64) -> String;
    fn log_warning(&self, message: &str);

    /// A copy of some bytes that the server can share.
    fn string(&self, bytes: &[u8]) -> Box<dyn Argument>;
    /// Starts or stops [`Module::on_command`](super::Module::on_command), which costs every command.
    fn watch_commands(&self, on: bool);
    /// Starts [`Module::on_key_event`](super::Module::on_key_event) for these. There is no way to stop.
    fn watch_keys(&self, events: KeyEvents);

    /// If not, there are no events of generic commands, and no `expired`.
    fn reports_moves(&self) -> bool {
        true
    }

    /// Puts a file into the server's directory, or logs why not.
    fn write_file(&self, name: &str, contents: &[u8]);
    /// Reads such a file and removes it.
    fn take_file(&self, name: &str) -> Option<Vec<u8>>;
    /// Tells one snapshot from another without reading all of it.
    fn fingerprint(&self, name: &str) -> Option<u64>;

    /// The cluster's nodes that have an address, and how many others it knows. None outside a cluster.
    fn nodes(&self) -> (Vec<Node>, usize);
    /// Returns false if there is no link to the node. A message that is sent may still be lost.
    fn send(&self, to: &NodeId, message: &[u8]) -> bool;
    /// Whether a key that is being written comes by Redis's atomic slot migration.
    fn arrives_by_slot_import(&self, name: &[u8]) -> bool;
}

/// Sections that the server renders by itself. For any other it would call on the modules.
#[derive(Clone, Copy)]
pub enum Section {
    Server,
    Memory,
    Persistence,
    Stats,
    Replication,
    Keyspace,
}

#[derive(Clone, Copy)]
pub enum KeyEvents {
    /// `loaded` for each key of an RDB, and the events of strings, of the module's types, of generic
    /// commands such as `del` and `rename_to`, and `expired` and `evicted`.
    Writes,
    /// `rename_to` and `move_to`, among those of generic commands.
    Moves,
    /// `evicted`, right after the value has been unlinked.
    Evictions,
}

#[derive(Default)]
pub struct KeyCounts {
    pub all: u64,
    pub with_expiry: u64,
}

pub type NodeId = [u8; 40];

/// A node, as this one sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub is_other_primary: bool,
    /// This node is a replica of it.
    pub is_own_primary: bool,
    /// Most primaries agree that it is down.
    pub has_failed: bool,
}
