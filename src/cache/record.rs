//! A [`State`] as bytes, for the RDB, the AOF and replication. The value is stored beside them.
//!
//! The oldest version that can hold a state is used, and its length tells which. In words:
//!
//! ```text
//! 1   fresh_until  gone_at  backoff_until  [round  holder  lock_until  closes_at  outdated_until]
//! 2   all eight of those, then pass_until
//! ```
//!
//! `gone_at` is 0 with no content, and `fresh_until` is -1 for the null marker. `holder` and
//! `outdated_until` are 0 when there is none.

use std::num::NonZeroU64;

use super::content::Content;
use super::round::Round;
use super::state::State;
use crate::words::{self, Record};

const HEAD: usize = 3;
const WITH_ROUND: usize = 8;

pub fn version(record: &[u8]) -> u8 {
    if record.len() <= WITH_ROUND * 8 { 1 } else { 2 }
}

pub fn encode(state: &State) -> Record {
    let [fresh_until, gone_at] = state.content.to_times();
    let round = state.round.unwrap_or(Round::open(0));
    let all = [
        fresh_until,
        gone_at,
        state.backoff_until,
        round.id.cast_signed(),
        round.holder.map_or(0, NonZeroU64::get).cast_signed(),
        round.lock_until,
        round.closes_at,
        round.outdated_until.unwrap_or(0),
        round.pass_until,
    ];
    words::encode(match state.round {
        None => &all[..HEAD],
        Some(Round { pass_until: 0, .. }) => &all[..WITH_ROUND],
        Some(_) => &all,
    })
}

pub fn decode(record: &[u8]) -> Option<State> {
    let (head, rest) = record.split_at_checked(HEAD * 8)?;
    let [fresh_until, gone_at, backoff_until] = words::decode(head)?;
    if gone_at < 0 || backoff_until < 0 || !(Content::NULL_MARKER..=gone_at).contains(&fresh_until)
    {
        return None;
    }
    let round = if rest.is_empty() { None } else { Some(decode_round(rest)?) };
    Some(State { content: Content::from_times([fresh_until, gone_at]), round, backoff_until })
}

fn decode_round(record: &[u8]) -> Option<Round> {
    let (round, pass) = record.split_at_checked((WITH_ROUND - HEAD) * 8)?;
    let [id, holder, lock_until, closes_at, outdated_until] = words::decode(round)?;
    let [pass_until] = if pass.is_empty() { [0] } else { words::decode(pass)? };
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
