//! What an entry needs of its tags: their place in its record, and its name in their lists.

use crate::cache::record::Tagged;
use crate::engine::Engine;
use crate::host::KeyName;
use crate::tag::TagSet;
use crate::time::{Millis, SECOND};

/// How long one node may take to confirm an invalidation to another.
pub const CONFIRM_WITHIN: Millis = 2 * SECOND;
/// A key may leave a node that has yet to hear of an invalidation for one that already has. This
/// covers that time, and the difference between their clocks.
const MIGRATION_MARGIN: Millis = CONFIRM_WITHIN + 3 * SECOND;

/// What a record of an entry with these tags says. Without `named`, its reader keeps its own.
pub fn tagged<'a>(engine: &Engine, tags: &'a TagSet, named: bool) -> Tagged<'a> {
    let names = if named { tags.names().collect() } else { Vec::new() };
    Tagged { as_of: engine.tags.with(|all| all.as_of(engine.host.now())), names }
}

/// The fence, for a copy of an entry that was made elsewhere, or earlier.
pub fn invalidated_since<'a>(
    engine: &Engine,
    record: &Tagged,
    names: impl IntoIterator<Item = &'a [u8]>,
) -> Option<Millis> {
    let margin = if engine.host.flags().cluster() { MIGRATION_MARGIN } else { 0 };
    engine.tags.with(|all| all.since(record.as_of.earlier_by(margin), names))
}

fn identity(engine: &Engine, key: KeyName) -> i32 {
    engine.databases.with(|all| all.identity(key.db))
}

pub fn add_key(engine: &Engine, tags: &TagSet, key: KeyName) {
    if tags.add_key(identity(engine, key), key.bytes()) {
        engine.host.run_timer_by(0);
    }
}

pub fn remove_key(engine: &Engine, tags: &TagSet, key: KeyName) {
    tags.remove_key(identity(engine, key), key.bytes());
}

/// A replica keeps them for its promotion, which may never come, and so only up to a limit. Beyond
/// that their memory comes back when they expire, or are written.
pub fn add_arrival(engine: &Engine, key: KeyName) {
    const MOST_ON_A_REPLICA: usize = 100_000;
    let db = identity(engine, key);
    engine.sweep.with(|sweep| {
        if sweep.arrivals.len() < MOST_ON_A_REPLICA || !engine.host.flags().replica() {
            sweep.arrivals.remove(db, key.bytes());
            sweep.arrivals.insert(db, key.bytes());
        }
    });
    engine.host.run_timer_by(0);
}
