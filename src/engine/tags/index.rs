//! The server's tags, and the keys that the sweep has to visit.

use crate::cache::record::Tagged;
use crate::engine::databases;
use crate::host::{self, Flags, Global};
use crate::tag::{KeySet, TagSet, Tags};
use crate::time::{Millis, SECOND};

/// How long one node may take to confirm an invalidation to another.
pub const CONFIRM_WITHIN: Millis = 2 * SECOND;
/// A key may leave a node that has yet to hear of an invalidation for one that already has. This
/// covers that time, and the difference between their clocks.
const MIGRATION_MARGIN: Millis = CONFIRM_WITHIN + 3 * SECOND;

static TAGS: Global<Option<Tags>> = Global::new(None);

/// Entries that were invalidated before they came here, from a file or another node. No tag knows
/// of that, and their keys may still have the old expiry.
static INVALID_ARRIVALS: Global<Option<KeySet>> = Global::new(None);

pub fn with<T>(body: impl FnOnce(&mut Tags) -> T) -> T {
    TAGS.with(|tags| body(tags.get_or_insert_with(|| Tags::new(rand::random()))))
}

pub fn role_changed() {
    with(|tags| tags.disown_rounds(rand::random()));
}

pub fn load_started() {
    with(|tags| tags.start_over(rand::random()));
}

/// What a record of an entry with these tags says. Without `named`, its reader keeps its own.
pub fn tagged(tags: &TagSet, named: bool) -> Tagged<'_> {
    let names = if named { tags.names().collect() } else { Vec::new() };
    Tagged { as_of: with(|all| all.as_of(host::now())), names }
}

/// The fence, for a copy of an entry that was made elsewhere, or earlier.
pub fn invalidated_since<'a>(
    record: &Tagged,
    names: impl IntoIterator<Item = &'a [u8]>,
) -> Option<Millis> {
    let margin = if Flags::of_server().cluster() { MIGRATION_MARGIN } else { 0 };
    with(|all| all.since(record.as_of.earlier_by(margin), names))
}

pub fn add_key(tags: &TagSet, db: i32, name: &[u8]) {
    if tags.add_key(databases::identity(db), name) {
        host::run_timer_by(0);
    }
}

pub fn remove_key(tags: &TagSet, db: i32, name: &[u8]) {
    tags.remove_key(databases::identity(db), name);
}

/// A replica keeps them for its promotion, which may never come, and so only up to a limit. Beyond
/// that their memory comes back when they expire, or are written.
pub fn add_invalid_arrival(db: i32, name: &[u8]) {
    const MOST_ON_A_REPLICA: usize = 100_000;
    let db = databases::identity(db);
    INVALID_ARRIVALS.with(|keys| {
        let keys = keys.get_or_insert_default();
        if keys.len() < MOST_ON_A_REPLICA || !Flags::of_server().replica() {
            keys.remove(db, name);
            keys.insert(db, name);
        }
    });
    host::run_timer_by(0);
}

pub fn has_invalid_arrivals() -> bool {
    INVALID_ARRIVALS.with(|keys| keys.as_ref().is_some_and(|keys| !keys.is_empty()))
}

/// Takes a few, each with the identity of its database.
pub fn take_invalid_arrivals() -> Vec<(i32, Box<[u8]>)> {
    INVALID_ARRIVALS.with(|all| {
        let Some(keys) = all else { return Vec::new() };
        let some = match keys.scan(0) {
            (first, Some(next)) if first.is_empty() => keys.scan(next).0,
            (first, _) => first,
        };
        some.iter().for_each(|(db, name)| keys.remove(*db, name));
        all.take_if(|keys| keys.is_empty());
        some
    })
}
