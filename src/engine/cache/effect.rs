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
use crate::host::Word;
use crate::host::redis::Constant;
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

const EVENTS: [(KeyspaceEvent, &CStr); 5] = [
    (KeyspaceEvent::Set, c"cache.set"),
    (KeyspaceEvent::Lock, c"cache.lock"),
    (KeyspaceEvent::Renew, c"cache.renew"),
    (KeyspaceEvent::Unlock, c"cache.unlock"),
    (KeyspaceEvent::Invalidate, c"cache.invalidate"),
];

impl KeyspaceEvent {
    pub const fn name(self) -> &'static CStr {
        EVENTS[self as usize].1
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        EVENTS.iter().find(|(_, known)| known.to_bytes() == name).map(|(event, _)| *event)
    }

    fn word(self) -> Word<'static> {
        const fn word(index: usize) -> Constant {
            Constant::new(EVENTS[index].1.to_bytes())
        }
        static WORDS: [Constant; EVENTS.len()] = [word(0), word(1), word(2), word(3), word(4)];
        Word::Constant(&WORDS[self as usize])
    }
}

#[inline]
pub fn effect<'a>(
    event: KeyspaceEvent,
    record: &'a [u8],
    expiry: Millis,
    value: Option<Word<'a>>,
) -> SmallVec<[Word<'a>; 5]> {
    static KINDS: [Constant; 2] = [Constant::new(KIND_1), Constant::new(KIND_2)];
    let kind = Word::Constant(&KINDS[usize::from(record::version(record) - 1)]);
    let words = [kind, event.word(), Word::Bytes(record), Word::Int(expiry), value.unwrap_or(kind)];
    SmallVec::from_buf_and_len(words, 4 + usize::from(value.is_some()))
}
