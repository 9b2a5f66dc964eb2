//! A [`State`] and its tags as bytes, for the RDB, the AOF and replication. The value is stored
//! beside them.
//!
//! The oldest version that will do is used, and a record's length tells which. In words:
//!
//! ```text
//! 1   fresh_until  gone_at  backoff_until  [round  holder  lock_until  closes_at  outdated_until]
//! 2   all eight of those, pass_until  floor  held_until  as_of, and then the tags
//! ```
//!
//! `gone_at` is 0 with no content, and `fresh_until` is -1 for the null marker. `floor` is -1 when
//! there is none, and the other words 0. `as_of` is the stamp at which the record of a tagged entry
//! was made. Each tag is its length in 16 bits, and its bytes.

use std::num::NonZeroU64;

use super::content::Content;
use super::floor::Floor;
use super::round::Round;
use super::state::State;
use crate::stamp::Stamp;
use crate::tag::{LONGEST_TAG, MOST_TAGS};
use crate::words::{self, Record};

const HEAD: usize = 3;
const VERSION_1: usize = 8;
const VERSION_2: usize = 12;

/// What a record says of a tagged entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tagged<'a> {
    /// Every invalidation up to this has been applied to the state.
    pub as_of: Stamp,
    /// Empty if the entry keeps those that it has.
    pub names: Vec<&'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded<'a> {
    pub state: State,
    pub tagged: Option<Tagged<'a>>,
}

pub fn version(record: &[u8]) -> u8 {
    if record.len() <= VERSION_1 * 8 { 1 } else { 2 }
}

#[inline]
pub fn encode(state: &State, tagged: Option<&Tagged>) -> Record {
    let [fresh_until, gone_at] = state.content.to_times();
    let [floor, held_until] = Floor::to_words(state.floor);
    let round = state.round.unwrap_or(Round::open(0));
    let all: [i64; VERSION_2] = [
        fresh_until,
        gone_at,
        state.backoff_until,
        round.id.cast_signed(),
        round.holder.map_or(0, NonZeroU64::get).cast_signed(),
        round.lock_until,
        round.closes_at,
        round.outdated_until.unwrap_or(0),
        round.pass_until,
        floor,
        held_until,
        tagged.map_or(0, |tagged| tagged.as_of.0.max(1).cast_signed()),
    ];
    if round.pass_until == 0 && state.floor.is_none() && tagged.is_none() {
        return words::encode(&all[..if state.round.is_some() { VERSION_1 } else { HEAD }]);
    }
    let mut record = words::encode(&all);
    for name in tagged.iter().flat_map(|tagged| &tagged.names) {
        record.extend_from_slice(&(name.len() as u16).to_le_bytes());
        record.extend_from_slice(name);
    }
    record
}

pub fn decode(record: &[u8]) -> Option<Decoded<'_>> {
    let (fixed, tags) = record.split_at(record.len().min(VERSION_2 * 8));
    if ![HEAD * 8, VERSION_1 * 8, VERSION_2 * 8].contains(&fixed.len()) {
        return None;
    }
    let mut padded = [0; VERSION_2 * 8];
    padded[..fixed.len()].copy_from_slice(fixed);
    let [fresh_until, gone_at, backoff_until, round @ .., floor, held_until, as_of] =
        words::decode::<VERSION_2>(&padded)?;
    let sane = gone_at.min(backoff_until).min(held_until).min(as_of) >= 0
        && (Content::NULL_MARKER..=gone_at).contains(&fresh_until)
        && floor >= -1
        && (as_of != 0 || tags.is_empty());
    let state = State {
        content: Content::from_times([fresh_until, gone_at]),
        round: Some(decode_round(round)?).filter(|round| round.closes_at != 0),
        backoff_until,
        floor: Floor::from_words([floor, held_until]).filter(|_| version(record) == 2),
    };
    let tagged = Tagged { as_of: Stamp(as_of.cast_unsigned()), names: decode_tags(tags)? };
    sane.then_some(Decoded { state, tagged: (as_of != 0).then_some(tagged) })
}

fn decode_round(words: [i64; 6]) -> Option<Round> {
    let [id, holder, lock_until, closes_at, outdated_until, pass_until] = words;
    let in_round = |time| (0..=closes_at).contains(&time);
    (in_round(lock_until) && in_round(pass_until) && outdated_until >= 0).then_some(Round {
        id: id.cast_unsigned(),
        holder: NonZeroU64::new(holder.cast_unsigned()),
        lock_until,
        closes_at,
        outdated_until: (outdated_until != 0).then_some(outdated_until),
        pass_until,
    })
}

fn decode_tags(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut names = Vec::new();
    while !bytes.is_empty() {
        let (len, rest) = bytes.split_first_chunk()?;
        let (name, rest) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
        if !(1..=LONGEST_TAG).contains(&name.len()) || names.len() == MOST_TAGS {
            return None;
        }
        names.push(name);
        bytes = rest;
    }
    Some(names)
}
