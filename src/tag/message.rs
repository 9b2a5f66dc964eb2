//! What primaries tell each other over the cluster bus, in little-endian 64-bit words:
//!
//! ```text
//! 3   id  stale  again  step  change  time  with_mark  count  node...  and then the tag's bytes
//! 4   id  confirmation  node  origin  number
//! 5   origin  number
//! 6   origin  number  safety
//! ```
//!
//! The first word is the kind. A new layout takes a new kind, which older releases ignore. `step` is
//! 1 to open a change and 2 to close it, and a number of 0 is no mark. A node is a hash of its id.

use Confirmation::{CannotWrite, Done, NoRepeat, ReplicaOf, UnknownPrimary};

use super::registry::LONGEST_TAG;
use crate::change::ChangeId;
use crate::mark::{Mark, Safety};
use crate::syntax::{Invalidation, Step};
use crate::time::{HOUR, TEN_YEARS};
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Invalidate {
        id: u64,
        tag: &'a [u8],
        options: Invalidation,
        /// Each node to which this is sent.
        told: Vec<u64>,
    },
    Confirm {
        id: u64,
        confirmation: Confirmation,
        mark: Option<Mark>,
    },
    Ask(Mark),
    Answer(Mark, Safety),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Done,
    /// Invalidated, but there was no memory for the repeat.
    NoRepeat,
    /// It is paused, loading or in a script.
    CannotWrite,
    /// It knows of a primary that the sender has not told.
    UnknownPrimary(u64),
    /// It is a replica by now, of the sender or of a node that has been told.
    ReplicaOf(u64),
}

impl<'a> Message<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let with = |head: &[i64], mark: Mark, tail: &[i64]| {
            words::encode(&[head, &mark.to_words(), tail].concat()).to_vec()
        };
        match *self {
            Self::Invalidate { id, tag, options, ref told } => {
                let (step, ChangeId(change), time) = match options.step {
                    None => (0, ChangeId(0), 0),
                    Some(Step::Open { id, time }) => (1, id, time),
                    Some(Step::Close(id)) => (2, id, 0),
                };
                let [id, change, count] = [id, change, told.len() as u64].map(u64::cast_signed);
                let (again, with_mark) = (options.again.unwrap_or(0), options.with_mark.into());
                let head = [3, id, options.stale, again, step, change, time, with_mark, count];
                let nodes = told.iter().flat_map(|node| node.to_le_bytes());
                words::encode(&head).into_iter().chain(nodes).chain(tag.iter().copied()).collect()
            }
            Self::Confirm { id, confirmation, mark } => {
                let (code, node) = match confirmation {
                    Done => (0, 0),
                    NoRepeat => (1, 0),
                    CannotWrite => (2, 0),
                    UnknownPrimary(node) => (3, node),
                    ReplicaOf(node) => (4, node),
                };
                let head = [4, id.cast_signed(), code, node.cast_signed()];
                with(&head, mark.unwrap_or_default(), &[])
            }
            Self::Ask(mark) => with(&[5], mark, &[]),
            Self::Answer(mark, safety) => with(&[6], mark, &[safety as i64]),
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        if let Some([4, id, code, node, mark @ ..]) = words::decode::<6>(bytes) {
            let confirmation = match (code, node.cast_unsigned()) {
                (0, 0) => Done,
                (1, 0) => NoRepeat,
                (2, 0) => CannotWrite,
                (3, node) => UnknownPrimary(node),
                (4, node) => ReplicaOf(node),
                _ => return None,
            };
            let mark = Some(Mark::from_words(mark)).filter(|mark| *mark != Mark::default());
            return Some(Self::Confirm { id: id.cast_unsigned(), confirmation, mark });
        }
        if let Some([5, mark @ ..]) = words::decode::<3>(bytes) {
            return Some(Self::Ask(Mark::from_words(mark)));
        }
        if let Some([6, mark @ .., code @ 0..3]) = words::decode::<4>(bytes) {
            return Some(Self::Answer(Mark::from_words(mark), Safety::ALL[code as usize]));
        }
        let (head, rest) = bytes.split_at_checked(9 * 8)?;
        let [
            3,
            id,
            stale @ 0..=TEN_YEARS,
            again @ 0..=HOUR,
            step,
            change,
            time,
            with_mark @ 0..=1,
            count,
        ] = words::decode(head)?
        else {
            return None;
        };
        let step = match (step, ChangeId(change.cast_unsigned()), time) {
            (0, ChangeId(0), 0) => None,
            (1, id, 1..=HOUR) => Some(Step::Open { id, time }),
            (2, id, 0) => Some(Step::Close(id)),
            _ => return None,
        };
        let (again, with_mark) = ((again != 0).then_some(again), with_mark == 1);
        let (nodes, tag) = rest.split_at_checked(usize::try_from(count).ok()?.checked_mul(8)?)?;
        (1..=LONGEST_TAG).contains(&tag.len()).then(|| Self::Invalidate {
            id: id.cast_unsigned(),
            tag,
            options: Invalidation { stale, again, step, with_mark, ..Invalidation::default() },
            told: nodes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        })
    }
}
