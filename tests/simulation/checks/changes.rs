//! No fill is stored as fresh if its key or one of its tags has been changing since its view began.

use std::collections::BTreeMap;

use cacheguard::time::{Millis, SECOND};

use super::{Guarantee, Verdict, ensure};
use crate::event::{Event, Set};
use crate::keys::{Family, Key};

pub struct Change {
    /// A page's key stands for its row's tag.
    pub key: Key,
    pub id: u32,
    /// It surely is open until then.
    pub until: Millis,
    pub stale: Millis,
    /// That of its latest `OPEN`.
    pub offset: u64,
}

#[derive(Default)]
pub struct Changes {
    open: Vec<Change>,
    /// When each key, by its index, and each row's tag last changed.
    keys: BTreeMap<usize, Millis>,
    tags: BTreeMap<usize, Millis>,
}

impl Changes {
    /// `granted` is when a fill's token was, if this server granted it.
    pub fn check(
        &mut self,
        event: &Event,
        granted: Option<Millis>,
        offset: u64,
        now: Millis,
    ) -> Verdict {
        match *event {
            Event::Opened { key, id, time, stale } => {
                self.open.push(Change { key, id, until: now + time, stale, offset })
            }
            Event::Closed { key, id } => self.open.retain(|it| (it.key, it.id) != (key, id)),
            Event::Invalidated { key, .. }
            | Event::Removed { key, is_evicted: false }
            | Event::Wrote(Set { key, token: None, .. }, Some(_)) => {
                _ = self.keys.insert(key.index(), now)
            }
            Event::TagInvalidated { row, .. } => _ = self.tags.insert(row, now),
            Event::Lost { after, is_snapshot } => {
                self.open.retain(|it| it.offset <= after && !is_snapshot);
                (self.keys, self.tags) = Default::default();
            }
            Event::Wrote(set, Some(1..)) => {
                return self.check_fill(set, granted.unwrap_or(now) - set.lag, now);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_fill(&mut self, Set { key, tags, .. }: Set, view: Millis, now: Millis) -> Verdict {
        // Those of writers that have died are of no more use once no view reaches back to them.
        self.open.retain(|change| change.until > now - 2 * SECOND);
        let concerns =
            |it: Key| if it.family == Family::Page { tags.has(it.row) } else { it == key };
        let open =
            self.open.iter().filter(|change| concerns(change.key)).map(|change| &change.until);
        let past =
            tags.rows().filter_map(|row| self.tags.get(&row)).chain(self.keys.get(&key.index()));
        ensure(
            open.chain(past).all(|&time| time <= view),
            Guarantee::ChangesFenceFills,
            Some(key),
            || format!("{key:?} takes a fill whose view began at {view}, before a change"),
        )
    }

    pub fn of(&self, id: Option<u32>, now: Millis) -> impl Iterator<Item = &Change> {
        self.open.iter().filter(move |change| Some(change.id) == id && change.until >= now)
    }
}
