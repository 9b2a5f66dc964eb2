//! A [`State`] at rest in memory, with its tags.

use std::num::NonZeroU64;

use super::content::Content;
use super::floor::Floor;
use super::round::Round;
use super::state::State;
use crate::stamp::Stamp;
use crate::tag::TagSet;
use crate::time::Millis;

/// 24 bytes, because most entries are a value with two deadlines and nothing else.
#[derive(Clone, Debug)]
pub struct Entry {
    fresh_until: Millis,
    gone_at: Millis,
    extra: Option<Box<Extra>>,
}

/// Few entries need both halves, and neither makes an entry pay for the other.
#[derive(Clone, Debug)]
enum Extra {
    Loading(Loading),
    Rare(Rare),
    Both(Box<(Loading, Rare)>),
}

const _: () = assert!(size_of::<Entry>() <= 24 && size_of::<Extra>() <= 56);

/// A round and a backoff, with zeroes for what is missing.
#[derive(Clone, Debug)]
struct Loading {
    id: u64,
    holder: Option<NonZeroU64>,
    lock_until: Millis,
    closes_at: Millis,
    outdated_until: Millis,
    backoff_until: Millis,
}

/// What few entries have: tags, a floor or a pass.
#[derive(Clone, Debug)]
struct Rare {
    tags: TagSet,
    floor: [i64; 2],
    pass_until: Millis,
}

/// Moves allocations, for active defragmentation.
pub trait Relocate {
    fn one<T>(&mut self, boxed: &mut Box<T>);
    fn slice<T>(&mut self, boxed: &mut Box<[T]>);
}

impl From<&State> for Entry {
    fn from(state: &State) -> Self {
        Self::new(state, None)
    }
}

impl Entry {
    /// Tags belong to the content, and go with it.
    #[inline]
    pub fn new(
        &State { content, round, backoff_until, floor }: &State,
        tags: Option<TagSet>,
    ) -> Self {
        let Round { id, holder, lock_until, closes_at, outdated_until, pass_until } =
            round.unwrap_or(Round::open(0));
        let outdated_until = outdated_until.unwrap_or(0);
        let loading = (round.is_some() || backoff_until != 0).then_some(Loading {
            id,
            holder,
            lock_until,
            closes_at,
            outdated_until,
            backoff_until,
        });
        let tags = tags.filter(|tags| !tags.is_empty() && content != Content::Nothing);
        let rare = (tags.is_some() || floor.is_some() || pass_until != 0).then(|| Rare {
            tags: tags.unwrap_or_default(),
            floor: Floor::to_words(floor),
            pass_until,
        });
        let extra = match (loading, rare) {
            (None, None) => None,
            (Some(loading), None) => Some(Box::new(Extra::Loading(loading))),
            (None, Some(rare)) => Some(Box::new(Extra::Rare(rare))),
            (Some(loading), Some(rare)) => Some(Box::new(Extra::Both(Box::new((loading, rare))))),
        };
        let [fresh_until, gone_at] = content.to_times();
        Self { fresh_until, gone_at, extra }
    }

    fn loading(&self) -> Option<&Loading> {
        match self.extra.as_deref()? {
            Extra::Loading(loading) => Some(loading),
            Extra::Rare(_) => None,
            Extra::Both(both) => Some(&both.0),
        }
    }

    #[inline]
    fn rare(&self) -> Option<&Rare> {
        match self.extra.as_deref()? {
            Extra::Loading(_) => None,
            Extra::Rare(rare) => Some(rare),
            Extra::Both(both) => Some(&both.1),
        }
    }

    pub fn tags(&self) -> Option<&TagSet> {
        self.rare().map(|rare| &rare.tags).filter(|tags| !tags.is_empty())
    }

    #[inline]
    pub fn floor(&self) -> Option<Floor> {
        Floor::from_words(self.rare()?.floor)
    }

    /// Whether a tag has been invalidated since the entry was stored.
    #[inline]
    pub fn awaits_sweep(&self) -> bool {
        self.rare().is_some_and(|rare| rare.tags.is_invalidated())
    }

    /// Not positive unless there is a value that has not been invalidated. `latest` gives the stamp
    /// of the node's last invalidation of any tag.
    #[inline(always)]
    pub fn fresh_until(&self, latest: impl FnOnce() -> Stamp) -> Millis {
        if self.rare().is_none_or(|rare| rare.tags.is_valid(latest())) {
            self.fresh_until
        } else {
            0
        }
    }

    /// Whether bytes are stored with it, even if they are no longer to be served.
    pub fn has_value(&self) -> bool {
        self.gone_at != 0 && self.fresh_until != Content::NULL_MARKER
    }

    /// The round as it was stored.
    pub fn round(&self) -> Option<Round> {
        let &Loading { id, holder, lock_until, closes_at, outdated_until, .. } = self.loading()?;
        let outdated_until = (outdated_until != 0).then_some(outdated_until);
        let pass_until = self.rare().map_or(0, |rare| rare.pass_until);
        (closes_at != 0).then_some(Round {
            id,
            holder,
            lock_until,
            closes_at,
            outdated_until,
            pass_until,
        })
    }

    /// With the invalidations of its tags applied, whether or not the sweep has come by.
    #[inline]
    pub fn state(&self) -> State {
        let stored = self.stored_state();
        self.tags().and_then(TagSet::invalidation).map_or(stored, |by| stored.invalidate_by_tag(by))
    }

    /// Whether the sweep has anything to store in a key with this expiry. An entry that is stale
    /// already may stay as it is, as long as its key outlasts its hold.
    pub fn is_changed_by_tags(&self, expiry: Millis) -> bool {
        let (stored, read) = (self.stored_state(), self.state());
        read.ends_at() > expiry || State { floor: stored.floor, ..read } != stored
    }

    #[inline]
    fn stored_state(&self) -> State {
        State {
            content: Content::from_times([self.fresh_until, self.gone_at]),
            round: self.round(),
            backoff_until: self.loading().map_or(0, |loading| loading.backoff_until),
            floor: self.floor(),
        }
    }

    /// What it owns beyond itself, with its share of its tags, in a key whose name is this long.
    pub fn memory(&self, name_len: usize) -> usize {
        let both = if let Some(Extra::Both(both)) = self.extra.as_deref() {
            size_of_val(&**both)
        } else {
            0
        };
        self.extra.as_deref().map_or(0, size_of_val)
            + both
            + self.tags().map_or(0, |tags| tags.memory(name_len))
    }

    pub fn relocate(&mut self, to: &mut impl Relocate) {
        let Some(extra) = &mut self.extra else { return };
        to.one(extra);
        let rare = match &mut **extra {
            Extra::Loading(_) => return,
            Extra::Rare(rare) => rare,
            Extra::Both(both) => {
                to.one(both);
                &mut both.1
            }
        };
        rare.tags.list().into_iter().for_each(|list| to.slice(list));
    }
}
