//! The highest version of its row that a key has been given.

use crate::time::Millis;

/// From 0 up: a version column, a time of change, or a position in the database's log.
pub type Version = i64;

/// It lasts while the value or marker written with it is fresh, and until the end of its hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Floor {
    pub version: Version,
    /// Zero if the key has not been invalidated.
    pub held_until: Millis,
}

impl Floor {
    /// A write with no version is never below it.
    pub fn refuses(floor: Option<Version>, version: Option<Version>) -> bool {
        version.is_some() && version < floor
    }

    pub(super) fn to_words(floor: Option<Self>) -> [i64; 2] {
        floor.map_or([-1, 0], |floor| [floor.version, floor.held_until])
    }

    pub(super) fn from_words([version, held_until]: [i64; 2]) -> Option<Self> {
        (version >= 0).then_some(Self { version, held_until })
    }
}
