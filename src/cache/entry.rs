//! A [`State`] at rest: compact in memory, and as a record for RDB, AOF and replication.
//!
//! Record, version 1, in words:
//!
//! ```text
//! fresh_until  gone_at  backoff_until  [round  holder  lock_until  closes_at  outdated_until]
//! ```
//!
//! `gone_at` is 0 with no content, and `fresh_until` is -1 for the null marker. `holder` and
//! `outdated_until` are 0 when there is none. The value's bytes are stored beside the record.

use std::num::NonZeroU64;

use super::{Content, Round, State};
use crate::time::Millis;
use crate::words::{self, Record};

const NULL_MARKER: Millis = -1;

/// 24 bytes, because most entries are a value with two deadlines and nothing else.
#[derive(Clone, Debug)]
pub struct Entry {
    fresh_until: Millis,
    gone_at: Millis,
    pub loading: Option<Box<Loading>>,
}

#[derive(Clone, Debug)]
pub struct Loading {
    round: Option<Round>,
    backoff_until: Millis,
}

impl From<&State> for Entry {
    fn from(&State { content, round, backoff_until }: &State) -> Self {
        let fresh_until = match content {
            Content::Nothing => 0,
            Content::Null { .. } => NULL_MARKER,
            Content::Value { fresh_until, .. } => fresh_until,
        };
        let loading = (round.is_some() || backoff_until != 0)
            .then(|| Box::new(Loading { round, backoff_until }));
        Self { fresh_until, gone_at: content.gone_at(), loading }
    }
}

impl Entry {
    pub const VERSION: i32 = 1;

    #[inline]
    pub fn is_fresh(&self, now: Millis) -> bool {
        now < self.fresh_until
    }

    pub fn has_value(&self) -> bool {
        self.gone_at != 0 && self.fresh_until != NULL_MARKER
    }

    pub fn round(&self) -> Option<Round> {
        self.loading.as_ref()?.round
    }

    pub fn state(&self) -> State {
        let content = match (self.fresh_until, self.gone_at) {
            (_, 0) => Content::Nothing,
            (NULL_MARKER, gone_at) => Content::Null { gone_at },
            (fresh_until, gone_at) => Content::Value { fresh_until, gone_at },
        };
        let backoff_until = self.loading.as_ref().map_or(0, |loading| loading.backoff_until);
        State { content, round: self.round(), backoff_until }
    }

    pub fn encode(&self) -> Record {
        let head = [self.fresh_until, self.gone_at, self.state().backoff_until];
        let Some(round) = self.round() else { return words::encode(&head) };
        words::encode(&[
            head[0],
            head[1],
            head[2],
            round.id.cast_signed(),
            round.holder.map_or(0, NonZeroU64::get).cast_signed(),
            round.lock_until,
            round.closes_at,
            round.outdated_until.unwrap_or(0),
        ])
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let (head, round) = record.split_at_checked(24)?;
        let [fresh_until, gone_at, backoff_until] = words::decode(head)?;
        let round = if round.is_empty() { None } else { Some(decode_round(round)?) };
        if gone_at < 0 || backoff_until < 0 || !(NULL_MARKER..=gone_at).contains(&fresh_until) {
            return None;
        }
        let content = Self { fresh_until, gone_at, loading: None }.state().content;
        Some(Self::from(&State { content, round, backoff_until }))
    }
}

fn decode_round(record: &[u8]) -> Option<Round> {
    let [id, holder, lock_until, closes_at, outdated_until] = words::decode(record)?;
    ((0..=closes_at).contains(&lock_until) && outdated_until >= 0).then_some(Round {
        id: id.cast_unsigned(),
        holder: NonZeroU64::new(holder.cast_unsigned()),
        lock_until,
        closes_at,
        outdated_until: (outdated_until != 0).then_some(outdated_until),
    })
}
