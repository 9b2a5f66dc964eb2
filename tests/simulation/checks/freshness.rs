//! After an invalidation has been acknowledged, no older row is served as fresh, nor as stale once
//! its window is over. Behind a lagging replica that takes versions, and lasts for their hold.

use cacheguard::cache::{Status, Version};
use cacheguard::time::{Millis, NEVER};

use super::{Guarantee, Moment, Verdict, ensure};
use crate::event::{Event, Reply, Set};
use crate::keys::{Family, KEYS, Key, ROWS, RowTags, Value};

struct Ack {
    moment: Moment,
    commit: Version,
    stale_until: Millis,
    held_until: Millis,
}

/// The invalidations of a key or a tag, each with the highest commit so far.
#[derive(Default)]
struct Acks(Vec<(Ack, Version)>);

impl Acks {
    fn push(&mut self, ack: Ack) {
        let highest = self.0.last().map_or(0, |(_, highest)| *highest).max(ack.commit);
        self.0.push((ack, highest));
    }

    fn newer_than(&self, commit: Version) -> impl Iterator<Item = &Ack> {
        let recent = self.0.iter().rev().take_while(move |(_, highest)| *highest > commit);
        recent.map(|(ack, _)| ack).filter(move |ack| ack.commit > commit)
    }
}

pub struct Freshness {
    by_key: [Acks; KEYS],
    by_tag: [Acks; ROWS],
    /// A null marker does not tell its age, and gets the benefit of the doubt.
    last_deletion: [Version; ROWS],
    /// The row in each versioned key, and until when it is fresh.
    written: [Option<(Version, Millis)>; KEYS],
}

impl Freshness {
    pub fn new() -> Self {
        let (by_tag, last_deletion) = Default::default();
        Self {
            by_key: [(); KEYS].map(|()| Acks::default()),
            by_tag,
            last_deletion,
            written: [None; KEYS],
        }
    }

    pub fn check(&mut self, event: &Event, began: Moment, moment: Moment, now: Millis) -> Verdict {
        let ack = |commit, stale, held_until| Ack {
            moment,
            commit,
            stale_until: now + stale,
            held_until,
        };
        match *event {
            Event::Answered { key, reply, .. } => {
                // Any other answer has to be right when it is given, however long it was waited for.
                let asked = if reply.is_handed_over { began } else { moment };
                return self.check_reply(key, reply, asked, now);
            }
            Event::Wrote(set, Some(ttl)) if set.key.family == Family::Versioned => {
                return self.check_order(set, ttl, now);
            }
            Event::Committed { row, state } if state.deleted => {
                self.last_deletion[row] = state.version;
            }
            Event::Invalidated { key, commit, stale, hold } => {
                self.by_key[key.index()].push(ack(
                    commit,
                    stale,
                    hold.map_or(NEVER, |it| now + it),
                ));
                self.no_longer_fresh(key);
            }
            Event::TagInvalidated { row, commit, stale } => {
                self.by_tag[row].push(ack(commit, stale, NEVER));
                Key::all().filter(|key| key.row == row).for_each(|key| self.no_longer_fresh(key));
            }
            Event::Repeated(key) => self.no_longer_fresh(key),
            // The floor lives in the key, and goes with it.
            Event::Removed(key) if key.family == Family::Versioned => {
                self.by_key[key.index()] = Acks::default();
                self.no_longer_fresh(key);
            }
            _ => {}
        }
        Ok(())
    }

    fn no_longer_fresh(&mut self, key: Key) {
        self.written[key.index()] = None;
    }

    fn check_reply(&self, key: Key, reply: Reply, asked: Moment, now: Millis) -> Verdict {
        let status = reply.status;
        let Value { db, as_of, tags, unversioned } = match status {
            Status::Hit | Status::Stale => reply.value.expect("a value"),
            Status::Absent => {
                let as_of = self.last_deletion[key.row];
                Value { db: key.db, as_of, tags: RowTags::default(), unversioned: false }
            }
            _ => return Ok(()),
        };
        ensure(db == key.db, Guarantee::OwnDatabase, Some(key), || {
            format!("{key:?} gives a value of db {db}")
        })?;
        let mut by_key = self.by_key[key.index()].newer_than(as_of);
        let (missed, guarantee) = if key.family == Family::Versioned {
            let promised = status != Status::Stale && !unversioned;
            let missed = by_key.find(|ack| promised && ack.moment < asked && ack.held_until > now);
            (missed, Guarantee::NoRowBelowVersion)
        } else {
            let by_tag = tags.rows().flat_map(|row| self.by_tag[row].newer_than(as_of));
            let missed = by_key.chain(by_tag).find(|ack| {
                ack.moment < asked && (status != Status::Stale || ack.stale_until <= now)
            });
            (missed, Guarantee::NoOldRow)
        };
        ensure(missed.is_none(), guarantee, Some(key), || {
            let (status, commit) = (status.name(), missed.unwrap().commit);
            format!("{key} gives {status} as of commit {as_of}, though told of commit {commit}")
        })
    }

    /// While a row is fresh, no write replaces it with an older one.
    fn check_order(&mut self, set: Set, ttl: Millis, now: Millis) -> Verdict {
        let versioned = set.value.filter(|value| !value.unversioned);
        let version = set.version.or(versioned.map(|value| value.as_of));
        let new = version.map(|version| (version, now + ttl));
        let old = std::mem::replace(&mut self.written[set.key.index()], new);
        let Some(((old, fresh_until), new)) = old.zip(version) else { return Ok(()) };
        ensure(new >= old || fresh_until <= now, Guarantee::WritesInOrder, Some(set.key), || {
            format!("{} takes version {new} in place of {old}", set.key)
        })
    }
}
