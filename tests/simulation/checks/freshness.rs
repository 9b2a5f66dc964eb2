//! No row is served as fresh once a newer one is promised, nor as stale once its window is over. A
//! commit is promised by an invalidation that is acknowledged, or by a change that is open around
//! it, unless Redis loses that. Behind a lagging replica it takes versions, and lasts for their hold.

use cacheguard::cache::{Status, Version};
use cacheguard::time::{Millis, NEVER};

use super::changes::Changes;
use super::{Guarantee, Moment, Verdict, ensure};
use crate::event::{Event, Reply, Set};
use crate::keys::{Family, KEYS, Key, ROWS, RowTags, Value};
use crate::scenario::{Memory, Scenario};

#[derive(Clone, Copy)]
struct Promise {
    moment: Moment,
    offset: u64,
    commit: Version,
    stale_until: Millis,
    held_until: Millis,
    /// Otherwise an old row may be stored during the hold.
    has_floor: bool,
}

/// Those of a key or a tag, each with the highest commit so far.
#[derive(Default)]
struct Promises(Vec<(Promise, Version)>);

impl Promises {
    fn push(&mut self, promise: Promise) {
        let highest = self.0.last().map_or(0, |(_, highest)| *highest).max(promise.commit);
        self.0.push((promise, highest));
    }

    fn newer_than(&self, commit: Version) -> impl Iterator<Item = &Promise> {
        let recent = self.0.iter().rev().take_while(move |(_, highest)| *highest > commit);
        recent.map(|(promise, _)| promise).filter(move |promise| promise.commit > commit)
    }
}

#[derive(Default)]
struct OfKey {
    promises: Promises,
    /// The row in a versioned key, and until when it is fresh.
    written: Option<(Version, Millis)>,
    /// The last invalidation that had to remove a value written with no token.
    cleared: Moment,
}

pub struct Freshness {
    by_key: [OfKey; KEYS],
    by_tag: [Promises; ROWS],
    /// A null marker does not tell its age, and gets the benefit of the doubt.
    last_deletion: [Version; ROWS],
    limits_floors: bool,
    longest_hold: Millis,
    memory: Memory,
}

impl Freshness {
    pub fn new(scenario: Scenario) -> Self {
        let (by_tag, last_deletion, memory) = Default::default();
        let by_key = [(); KEYS].map(|()| OfKey::default());
        Self {
            by_key,
            by_tag,
            last_deletion,
            limits_floors: scenario.limits_floors(),
            longest_hold: scenario.hold,
            memory,
        }
    }

    /// `began` is when the view of a waiter that is being answered began.
    pub fn check(
        &mut self,
        event: &Event,
        changes: &Changes,
        [began, moment]: [Moment; 2],
        offset: u64,
        now: Millis,
    ) -> Verdict {
        let has_floor = !self.limits_floors && !self.memory.is_full();
        let promise = |commit, stale_until| Promise {
            moment,
            offset,
            commit,
            stale_until,
            held_until: NEVER,
            has_floor,
        };
        match *event {
            Event::Answered { key, reply, .. } => {
                // Any other answer has to be right when it is given, however long it was waited for.
                let asked = if reply.is_handed_over { began } else { moment };
                return self.check_reply(key, reply, asked, now);
            }
            Event::Wrote(set, Some(ttl)) if set.key.family == Family::Versioned => {
                return self.check_write(set, now.saturating_add(ttl), now);
            }
            Event::Committed { row, state, id } => {
                if state.deleted {
                    self.last_deletion[row] = state.version;
                }
                for change in changes.of(id, now) {
                    let stale_until = if change.stale == 0 { 0 } else { NEVER };
                    let promise =
                        Promise { offset: change.offset, ..promise(state.version, stale_until) };
                    match change.key.family {
                        Family::Page => self.by_tag[row].push(promise),
                        _ => self.by_key[change.key.index()].promises.push(promise),
                    }
                }
            }
            Event::Invalidated { key, commit, stale, hold, keeps } => {
                let (of_key, held_until) =
                    (&mut self.by_key[key.index()], hold.map_or(NEVER, |it| now + it));
                of_key.promises.push(Promise { held_until, ..promise(commit, now + stale) });
                of_key.written = None;
                of_key.cleared = if keeps { of_key.cleared } else { moment };
            }
            Event::TagInvalidated { row, commit, stale } => {
                self.by_tag[row].push(promise(commit, now + stale));
                Key::all()
                    .filter(|key| key.row == row)
                    .for_each(|key| self.by_key[key.index()].written = None);
            }
            Event::Repeated(key) => self.by_key[key.index()].written = None,
            // The floor lives in the key, and goes with it. Its hold outlasts an eviction.
            Event::Removed { key, is_evicted } if key.family == Family::Versioned => {
                let OfKey { promises, written, .. } = &mut self.by_key[key.index()];
                promises.0.retain(|(promise, _)| is_evicted && promise.held_until > now);
                promises.0.iter_mut().for_each(|(promise, _)| promise.has_floor = false);
                *written = None;
            }
            Event::Memory(memory) => self.memory = memory,
            Event::Restarted(_) => {
                // The holds of lost floors are in no snapshot.
                let versioned = Key::all().filter(|key| key.family == Family::Versioned);
                versioned.for_each(|key| {
                    self.by_key[key.index()].promises.0.retain(|it| it.0.has_floor)
                });
            }
            Event::Lost { after, is_snapshot } => {
                let is_kept = |(promise, _): &(Promise, _)| is_snapshot || promise.offset <= after;
                self.by_tag.iter_mut().for_each(|promises| promises.0.retain(is_kept));
                for (key, of_key) in Key::all().zip(&mut self.by_key) {
                    of_key.promises.0.retain(|it| key.family != Family::Versioned && is_kept(it));
                    (of_key.written, of_key.cleared) =
                        (None, if is_snapshot { of_key.cleared } else { 0 });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_reply(&self, key: Key, reply: Reply, asked: Moment, now: Millis) -> Verdict {
        let (status, of_key) = (reply.status, &self.by_key[key.index()]);
        let Value { db, as_of, tags, unfenced } = match status {
            Status::Hit | Status::Stale => reply.value.expect("a value"),
            Status::Absent => Value {
                db: key.db,
                as_of: self.last_deletion[key.row],
                tags: RowTags::default(),
                unfenced: None,
            },
            _ => return Ok(()),
        };
        ensure(db == key.db, Guarantee::OwnDatabase, Some(key), || {
            format!("{key:?} gives a value of db {db}")
        })?;
        let mut by_key = of_key.promises.newer_than(as_of);
        let (missed, guarantee) = if key.family == Family::Versioned {
            let promised = status != Status::Stale && unfenced.is_none();
            let missed = by_key
                .find(|it| promised && it.has_floor && it.moment < asked && it.held_until > now);
            (missed, Guarantee::NoRowBelowVersion)
        } else if let Some(written) = unfenced {
            return ensure(
                status == Status::Stale || written >= of_key.cleared,
                Guarantee::NoOldRow,
                Some(key),
                || format!("{key:?} gives a value that was written before its invalidation"),
            );
        } else {
            let by_tag = tags.rows().flat_map(|row| self.by_tag[row].newer_than(as_of));
            let missed = by_key
                .chain(by_tag)
                .find(|it| it.moment < asked && (status != Status::Stale || it.stale_until <= now));
            (missed, Guarantee::NoOldRow)
        };
        ensure(missed.is_none(), guarantee, Some(key), || {
            let (status, commit) = (status.name(), missed.unwrap().commit);
            format!(
                "{key:?} gives {status} as of commit {as_of}, though commit {commit} is promised"
            )
        })
    }

    /// An old row does not outlast a hold, and no write replaces a fresh row with an older one.
    fn check_write(
        &mut self,
        Set { key, version, .. }: Set,
        fresh_until: Millis,
        now: Millis,
    ) -> Verdict {
        let OfKey { promises, written, .. } = &mut self.by_key[key.index()];
        let old = std::mem::replace(written, version.map(|version| (version, fresh_until)));
        let Some(new) = version else { return Ok(()) };
        // The holds of one name are merged, in whichever database, so the longest may be what counts.
        let is_held = promises.newer_than(new).any(|it| it.held_until > now);
        ensure(
            !is_held || fresh_until <= now + self.longest_hold,
            Guarantee::OldRowsEndWithTheHold,
            Some(key),
            || format!("{key:?} keeps version {new} until {fresh_until}, beyond its hold"),
        )?;
        let is_in_order = old.is_none_or(|(old, fresh_until)| new >= old || fresh_until <= now);
        ensure(is_in_order, Guarantee::WritesInOrder, Some(key), || {
            format!("{key:?} takes version {new} in place of {old:?}")
        })
    }
}
