//! An entry's effect, where N is the version of its record:
//!
//! ```text
//! CACHE.APPLY key entry.N event record expiry [value]
//! ```
//!
//! Without `value` the key keeps the one that it has, and for any event but `cache.set` it keeps its
//! tags. So locking sends neither again.

use std::ffi::CStr;

use smallvec::SmallVec;

use crate::cache::record;
use crate::host::{Str, Word};
use crate::time::Millis;

/// The effect for each version of the record, so that older replicas can follow older features.
pub const KIND_1: &[u8] = b"entry.1";
pub const KIND_2: &[u8] = b"entry.2";

/// The keyspace event of a change that leaves an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyspaceEvent {
    Set,
    Lock,
    Renew,
    Unlock,
    Invalidate,
}

impl KeyspaceEvent {
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Set => c"cache.set",
            Self::Lock => c"cache.lock",
            Self::Renew => c"cache.renew",
            Self::Unlock => c"cache.unlock",
            Self::Invalidate => c"cache.invalidate",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let all = [Self::Set, Self::Lock, Self::Renew, Self::Unlock, Self::Invalidate];
        all.into_iter().find(|event| event.name().to_bytes() == name)
    }
}

pub fn effect<'a>(
    name: &'a Str,
    event: KeyspaceEvent,
    record: &'a [u8],
    expiry: Millis,
    value: Option<Word<'a>>,
) -> SmallVec<[Word<'a>; 6]> {
    let event = Word::Bytes(event.name().to_bytes());
    let kind = if record::version(record) == 1 { KIND_1 } else { KIND_2 };
    [Word::Str(name), Word::Bytes(kind), event, Word::Bytes(record), Word::Int(expiry)]
        .into_iter()
        .chain(value)
        .collect()
}
