//! A [`State`] at rest in memory.

use std::num::NonZeroU64;

use super::content::Content;
use super::round::Round;
use super::state::State;
use crate::time::Millis;

/// 24 bytes, because most entries are a value with two deadlines and nothing else.
#[derive(Clone, Debug)]
pub struct Entry {
    fresh_until: Millis,
    gone_at: Millis,
    pub loading: Option<Box<Loading>>,
}

/// A round and a backoff, with zeroes for what is missing.
#[derive(Clone, Debug)]
pub struct Loading {
    id: u64,
    holder: Option<NonZeroU64>,
    lock_until: Millis,
    closes_at: Millis,
    outdated_until: Millis,
    pass_until: Millis,
    backoff_until: Millis,
}

impl From<&State> for Entry {
    fn from(&State { content, round, backoff_until }: &State) -> Self {
        let [fresh_until, gone_at] = content.to_times();
        let loading = (round.is_some() || backoff_until != 0).then(|| {
            let Round { id, holder, lock_until, closes_at, outdated_until, pass_until } =
                round.unwrap_or(Round::open(0));
            let outdated_until = outdated_until.unwrap_or(0);
            Box::new(Loading {
                id,
                holder,
                lock_until,
                closes_at,
                outdated_until,
                pass_until,
                backoff_until,
            })
        });
        Self { fresh_until, gone_at, loading }
    }
}

impl Entry {
    #[inline]
    pub fn fresh_until(&self) -> Millis {
        self.fresh_until
    }

    #[inline]
    pub fn is_fresh(&self, now: Millis) -> bool {
        now < self.fresh_until
    }

    pub fn has_value(&self) -> bool {
        self.gone_at != 0 && self.fresh_until != Content::NULL_MARKER
    }

    pub fn round(&self) -> Option<Round> {
        let &Loading { id, holder, lock_until, closes_at, outdated_until, pass_until, .. } =
            self.loading.as_deref()?;
        let outdated_until = (outdated_until != 0).then_some(outdated_until);
        (closes_at != 0).then_some(Round {
            id,
            holder,
            lock_until,
            closes_at,
            outdated_until,
            pass_until,
        })
    }

    pub fn state(&self) -> State {
        let content = Content::from_times([self.fresh_until, self.gone_at]);
        let backoff_until = self.loading.as_ref().map_or(0, |loading| loading.backoff_until);
        State { content, round: self.round(), backoff_until }
    }
}
