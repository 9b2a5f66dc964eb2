//! A key has one holder at a time, outside a pass. Its fill is stored unless something came between.

use std::collections::BTreeSet;

use cacheguard::cache::{Status, Token};
use cacheguard::time::{Millis, NEVER};

use super::waiters::Waiters;
use super::{Guarantee, Verdict, ensure};
use crate::event::{Event, Set};
use crate::keys::{KEYS, Key, ROWS, RowTags};
use crate::scenario::{PASS, Scenario};

#[derive(Default)]
struct Lock {
    /// Only one that is sure not to have been voided, with the end of its time.
    holder: Option<(Token, Millis)>,
    round: u64,
    granted: Millis,
    pass_until: Millis,
    /// A fill below the floor has left waiters behind, who must not load in turn until then.
    must_pass_until: Millis,
    /// The round has been invalidated, or has come from another process.
    disturbed: bool,
    /// Those that have been invalidated since the round opened.
    fenced: RowTags,
    /// Those of the last write, which the key may still carry.
    carried: RowTags,
}

pub struct Locks {
    by_key: [Lock; KEYS],
    scenario: Scenario,
    /// A loss of writes can bring one back.
    rounds: BTreeSet<u64>,
    /// Those from before a start from an old snapshot.
    void: BTreeSet<u64>,
    /// When any key or tag of each row last changed, or until when it may be changing.
    changed: [Millis; ROWS],
    /// The history of changes surely reaches back to this time.
    history_began: Option<Millis>,
}

impl Locks {
    pub fn new(scenario: Scenario) -> Self {
        let (rounds, void, changed, history_began) = Default::default();
        Self {
            by_key: [(); KEYS].map(|()| Lock::default()),
            scenario,
            rounds,
            void,
            changed,
            history_began,
        }
    }

    fn note_change(&mut self, event: &Event, now: Millis) {
        match *event {
            Event::Opened { key, time, .. } => {
                self.changed[key.row] = self.changed[key.row].max(now + time + 1)
            }
            Event::Invalidated { key: Key { row, .. }, .. }
            | Event::TagInvalidated { row, .. }
            | Event::Repeated(Key { row, .. })
            | Event::Removed { key: Key { row, .. }, .. }
            | Event::Wrote(Set { key: Key { row, .. }, token: None, .. }, _) => {
                self.changed[row] = self.changed[row].max(now);
            }
            // A change may come back, or close late.
            Event::Restarted(_) | Event::Paused(_) | Event::Stalled(_) => {
                self.changed = [now + self.scenario.open + 250; ROWS];
                self.history_began.take_if(|_| matches!(event, Event::Restarted(_)));
            }
            _ => {}
        }
    }

    pub fn check(&mut self, event: &Event, waiters: &Waiters, now: Millis) -> Verdict {
        self.note_change(event, now);
        match *event {
            Event::TagInvalidated { row, stale, .. } => {
                for lock in &mut self.by_key {
                    lock.fenced.0 |= RowTags::of(row).0;
                    if lock.carried.has(row) {
                        lock.invalidate(stale);
                    }
                }
            }
            Event::Restarted(_) => self.by_key.iter_mut().for_each(|it| it.disturbed = true),
            Event::Lost { is_snapshot, .. } => {
                if is_snapshot {
                    self.void.append(&mut self.rounds);
                }
                for lock in &mut self.by_key {
                    *lock = Lock { carried: RowTags(u8::MAX), ..Lock::default() };
                }
            }
            _ => {}
        }
        let Some(key) = event.key() else { return Ok(()) };
        let lock = &mut self.by_key[key.index()];
        match *event {
            Event::Granted { read, token, .. } => {
                if token.round != lock.round {
                    let Lock { holder, carried, must_pass_until, .. } = *lock;
                    let disturbed = !self.rounds.insert(token.round);
                    let pass_until = if disturbed { NEVER } else { 0 };
                    *lock = Lock {
                        round: token.round,
                        holder,
                        carried,
                        must_pass_until,
                        disturbed,
                        pass_until,
                        ..Lock::default()
                    };
                }
                if !token.is_shared() {
                    lock.granted = now;
                    return lock.hold(key, token, now + read.lock_ttl, now);
                }
                ensure(lock.pass_until > now, Guarantee::OneHolder, Some(key), || {
                    format!("{key} grants the shared token {token:?} outside a pass")
                })?;
            }
            Event::Answered { reply, .. } if reply.status == Status::Miss => {
                let is_right =
                    lock.must_pass_until <= now || reply.token.is_some_and(Token::is_shared);
                ensure(is_right, Guarantee::PassBelowFloor, Some(key), || {
                    format!("{key:?} has no pass")
                })?;
            }
            Event::Renewed { token, lock_ttl, held: true, .. } if !token.is_shared() => {
                lock.disturbed |= std::mem::replace(&mut lock.round, token.round) != token.round;
                return lock.hold(key, token, now + lock_ttl, now);
            }
            Event::Unlocked { token, pass, held: true, .. } => {
                lock.holder.take_if(|(holder, _)| *holder == token);
                lock.pass_until = lock.pass_until.max(now + pass);
            }
            Event::Wrote(set, ttl) => {
                let is_void = set.token.is_some_and(|token| self.void.contains(&token.round));
                ensure(!is_void || ttl.is_none(), Guarantee::OldRoundsAreVoid, Some(key), || {
                    format!("{key:?} takes a fill from before the crash")
                })?;
                let rows = RowTags(set.tags.0 | RowTags::of(key.row).0);
                let view = if set.lag > 0 { lock.granted - set.lag } else { now };
                let has_changed = rows.rows().any(|row| self.changed[row] >= view);
                if set.lag > 0 && set.token == lock.holder(now) {
                    self.history_began.get_or_insert(now);
                }
                let lacks_history =
                    set.lag > 0 && self.history_began.is_none_or(|began| began >= view);
                let forgets_tags = set.tags.0 != 0 && self.scenario.forgets_tags();
                let is_fenced =
                    has_changed || lacks_history || forgets_tags || self.scenario.limits_changes();
                return lock.write(set, ttl, is_fenced, waiters.wait_for(key), now);
            }
            Event::Invalidated { stale, .. } => lock.invalidate(stale),
            Event::Removed { .. } | Event::Repeated(_) => lock.invalidate(0),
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
        (self.disturbed, self.must_pass_until) = (true, 0);
        self.holder.take_if(|_| stale == 0);
    }

    fn write(
        &mut self,
        set: Set,
        ttl: Option<Millis>,
        is_fenced: bool,
        has_waiters: bool,
        now: Millis,
    ) -> Verdict {
        let fenced = is_fenced || set.tags.0 & self.fenced.0 != 0;
        let by_holder = set.token.is_some() && set.token == self.holder(now);
        let is_good = by_holder && !self.disturbed && !fenced;
        // A fill below the floor may begin a pass.
        if ttl.is_none() && set.version.is_some() {
            self.pass_until = self.pass_until.max(now + PASS);
        }
        if ttl.is_some() {
            self.carried = set.tags;
        }
        if ttl.is_some() || set.token.is_some_and(|token| token.round == self.round) {
            self.invalidate(0);
        }
        if is_good && ttl.is_none() && has_waiters {
            self.must_pass_until = now + PASS;
        }
        let stored = ttl > Some(0);
        ensure(
            stored || !is_good || set.version.is_some(),
            Guarantee::GoodFillsAreStored,
            Some(set.key),
            || format!("nothing has disturbed the round of {}, yet its fill gets {ttl:?}", set.key),
        )
    }
}
