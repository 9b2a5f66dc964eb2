//! What the engine keeps about how it started.

use std::cell::Cell;

use crate::engine::part::Part;
use crate::host::Source;
use crate::names::Names;

#[derive(Default)]
pub struct Recovery {
    /// Whether `distrusted` may have any name, which is all that a hit reads.
    pub(super) distrusts: Cell<bool>,
    pub(super) distrusted: Part<Names>,
    /// Those of a primary that is being copied, while the old keys may still be served.
    pub(super) incoming: Part<Names>,
    /// The keys that are now being loaded come from a snapshot that is older than a crash.
    pub(super) loads_old_snapshot: Cell<bool>,
    /// Whether the key that `RENAME` or `MOVE` has just taken away was distrusted.
    pub(super) moves_distrusted: Cell<bool>,
    /// While `distrusted` is being sent again: how many of its parts have been.
    pub(super) resent: Cell<Option<usize>>,
    /// Until the timer's first run, before which the server loads its files.
    pub(super) start: Part<Option<Start>>,
    /// From the end of that load until then.
    pub(super) has_read_snapshot: Cell<bool>,
    pub(super) source: Cell<Option<Source>>,
    /// The server has saved a snapshot, and has not been back to its event loop.
    pub(super) has_just_saved: Cell<bool>,
}

pub(super) struct Start {
    /// What a clean shutdown has left, after its header.
    pub marker: Option<Vec<u8>>,
    /// That shutdown saved the snapshot that is there now.
    pub snapshot_is_final: bool,
    /// The AOF was on at that shutdown.
    pub aof_is_final: bool,
    /// There was a crash, which the AOF has survived whole.
    pub syncs_always: bool,
}

impl Recovery {
    pub fn distrusted(&self) -> usize {
        self.distrusted.with(|names| names.len())
    }

    pub fn loads_old_snapshot(&self) -> bool {
        self.loads_old_snapshot.get()
    }
}
