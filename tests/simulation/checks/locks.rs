//! A key has one holder at a time, outside a pass. Its fill is stored unless something came between.

use cacheguard::cache::Token;
use cacheguard::time::Millis;

use super::{Guarantee, Verdict, ensure};
use crate::event::{Event, Set};
use crate::keys::{KEYS, Key, RowTags};
use crate::scenario::Scenario;

#[derive(Default)]
struct Lock {
    /// Only one that is sure not to have been voided, with the end of its time.
    holder: Option<(Token, Millis)>,
    round: u64,
    pass_until: Millis,
    /// The round has been invalidated, or has come from another process.
    disturbed: bool,
    /// Those that have been invalidated since the round opened.
    fenced: RowTags,
    /// Those of the last write, which the key may still carry.
    carried: RowTags,
}

pub struct Locks {
    by_key: [Lock; KEYS],
    forgets_tags: bool,
}

impl Locks {
    pub fn new(scenario: Scenario) -> Self {
        Self { by_key: [(); KEYS].map(|()| Lock::default()), forgets_tags: scenario.forgets_tags() }
    }

    pub fn check(&mut self, event: &Event, now: Millis) -> Verdict {
        match *event {
            Event::TagInvalidated { row, stale, .. } => {
                for lock in &mut self.by_key {
                    lock.fenced.0 |= RowTags::of(row).0;
                    if lock.carried.has(row) {
                        lock.invalidate(stale);
                    }
                }
            }
            Event::Restarted { .. } => self.by_key.iter_mut().for_each(|it| it.disturbed = true),
            _ => {}
        }
        let Some(key) = event.key() else { return Ok(()) };
        let lock = &mut self.by_key[key.index()];
        match *event {
            Event::Granted { read, token, .. } => {
                if token.round != lock.round {
                    let Lock { holder, carried, .. } = *lock;
                    *lock = Lock { round: token.round, holder, carried, ..Lock::default() };
                }
                if !token.is_shared() {
                    return lock.hold(key, token, now + read.lock_ttl, now);
                }
                ensure(lock.pass_until > now, Guarantee::OneHolder, Some(key), || {
                    format!("{key} grants the shared token {token:?} outside a pass")
                })?;
            }
            Event::Renewed { token, lock_ttl, held: true, .. } if !token.is_shared() => {
                return lock.hold(key, token, now + lock_ttl, now);
            }
            Event::Unlocked { token, pass, held: true, .. } => {
                lock.holder.take_if(|(holder, _)| *holder == token);
                lock.pass_until = lock.pass_until.max(now + pass);
            }
            Event::Wrote(set, ttl) => return lock.write(set, ttl, self.forgets_tags, now),
            Event::Invalidated { stale, .. } => lock.invalidate(stale),
            Event::Removed(_) | Event::Repeated(_) => lock.invalidate(0),
            _ => {}
        }
        Ok(())
    }
}

impl Lock {
    fn holder(&self, now: Millis) -> Option<Token> {
        self.holder.filter(|(_, until)| *until > now).map(|(token, _)| token)
    }

    fn hold(&mut self, key: Key, token: Token, until: Millis, now: Millis) -> Verdict {
        let other = self.holder(now).filter(|&holder| holder != token);
        self.holder = Some((token, until));
        ensure(other.is_none(), Guarantee::OneHolder, Some(key), || {
            format!("{key} is held by {other:?} and by {token:?}")
        })
    }

    fn invalidate(&mut self, stale: Millis) {
        self.disturbed = true;
        self.holder.take_if(|_| stale == 0);
    }

    fn write(&mut self, set: Set, ttl: Option<Millis>, forgets_tags: bool, now: Millis) -> Verdict {
        let fenced = set.tags.0 & if forgets_tags { u8::MAX } else { self.fenced.0 } != 0;
        let by_holder = set.token.is_some() && set.token == self.holder(now);
        let good = by_holder && !self.disturbed && !fenced && set.version.is_none();
        if ttl.is_some() {
            self.carried = set.tags;
        }
        if ttl.is_some() || set.token.is_some_and(|token| token.round == self.round) {
            self.invalidate(0);
        }
        let stored = ttl > Some(0);
        ensure(stored || !good, Guarantee::GoodFillsAreStored, Some(set.key), || {
            format!("nothing has disturbed the round of {}, yet its fill gets {ttl:?}", set.key)
        })
    }
}
