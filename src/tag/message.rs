//! What primaries tell each other over the cluster bus, in little-endian 64-bit words:
//!
//! ```text
//! 1   id  stale  again  count  node...  and then the tag's bytes
//! 2   id  confirmation
//! ```
//!
//! The first word is the kind. A new layout takes a new kind, which older releases ignore.

use super::registry::LONGEST_TAG;
use crate::time::{HOUR, Millis, TEN_YEARS};
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Invalidate {
        id: u64,
        tag: &'a [u8],
        stale: Millis,
        again: Option<Millis>,
        /// A hash of each primary to which this is sent.
        told: Vec<u64>,
    },
    Confirm {
        id: u64,
        confirmation: Confirmation,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Done = 0,
    /// Invalidated, but there was no memory for the repeat.
    NoRepeat = 1,
    /// It is a replica by now, or is paused, loading or in a script.
    CannotWrite = 2,
    /// Invalidated, but it knows of a primary that the sender has not told.
    UnknownPrimary = 3,
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match *self {
            Self::Invalidate { id, tag, stale, again, ref told } => {
                let head = [1, id.cast_signed(), stale, again.unwrap_or(0), told.len() as i64];
                let nodes = told.iter().flat_map(|node| node.to_le_bytes());
                words::encode(&head).into_iter().chain(nodes).chain(tag.iter().copied()).collect()
            }
            Self::Confirm { id, confirmation } => {
                words::encode(&[2, id.cast_signed(), confirmation as i64]).to_vec()
            }
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        use Confirmation::{CannotWrite, Done, NoRepeat, UnknownPrimary};
        if let Some([2, id, code]) = words::decode(bytes) {
            let all = [Done, NoRepeat, CannotWrite, UnknownPrimary];
            let confirmation = all.into_iter().find(|&known| known as i64 == code)?;
            return Some(Self::Confirm { id: id.cast_unsigned(), confirmation });
        }
        let (head, rest) = bytes.split_at_checked(5 * 8)?;
        let [1, id, stale @ 0..=TEN_YEARS, again @ 0..=HOUR, count] = words::decode(head)? else {
            return None;
        };
        let (nodes, tag) = rest.split_at_checked(usize::try_from(count).ok()?.checked_mul(8)?)?;
        (1..=LONGEST_TAG).contains(&tag.len()).then(|| Self::Invalidate {
            id: id.cast_unsigned(),
            tag,
            stale,
            again: (again != 0).then_some(again),
            told: nodes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        })
    }
}
