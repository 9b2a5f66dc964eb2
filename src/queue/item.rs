//! One dirty key's latest write and its claim, and the record that stores them.
//!
//! An item's record, in words, which is stored beside its key and value:
//!
//! ```text
//! since  sequence  [claimed sequence  claimed until  first sequence after the claim, or 0]
//! ```

use crate::time::Millis;
use crate::words::{self, Record};

/// Orders the writes of a queue, and is their time in Unix microseconds.
pub type Sequence = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub sequence: Sequence,
    pub until: Millis,
    /// The first write that the claim does not carry.
    pub overtaken_by: Option<Sequence>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// `None` deletes the row.
    pub value: Option<Box<[u8]>>,
    pub sequence: Sequence,
    /// The oldest write that is not acknowledged.
    pub(super) since: Sequence,
    pub(super) claim: Option<Claim>,
}

impl Item {
    pub fn value_len(&self) -> usize {
        self.value.as_deref().map_or(0, <[u8]>::len)
    }

    /// Whether an acknowledgement with this sequence would make it clean.
    pub fn is_cleaned_by(&self, sequence: Sequence) -> bool {
        self.sequence == sequence && self.claim.is_some_and(|claim| claim.sequence == sequence)
    }

    pub fn encode(&self) -> Record {
        let Some(claim) = self.claim else { return words::encode(&[self.since, self.sequence]) };
        words::encode(&[
            self.since,
            self.sequence,
            claim.sequence,
            claim.until,
            claim.overtaken_by.unwrap_or(0),
        ])
    }

    pub(super) fn decode(record: &[u8], value: Option<&[u8]>) -> Option<Self> {
        let (head, claim) = record.split_at_checked(16)?;
        let [since, latest] =
            words::decode(head).filter(|[since, latest]| (1..=*latest).contains(since))?;
        let claim = match claim {
            [] => None,
            claim => {
                let [sequence, until, next] = words::decode(claim)?;
                let ordered =
                    if next == 0 { sequence == latest } else { sequence < next && next <= latest };
                if !ordered || sequence < since || until < 0 {
                    return None;
                }
                Some(Claim { sequence, until, overtaken_by: (next != 0).then_some(next) })
            }
        };
        Some(Self { value: value.map(Box::from), sequence: latest, since, claim })
    }
}
