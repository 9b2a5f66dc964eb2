//! The tokens that are out, with who took each and when. In a flood only the oldest are followed,
//! which are the ones that an operator looks for.

use std::collections::HashMap;

use nohash_hasher::BuildNoHashHasher;

use super::Name;
use crate::gate::LockId;
use crate::time::Millis;

/// Few enough to go through in a fraction of a millisecond, so they need no index.
pub const MOST_LOADS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Load {
    pub db: i32,
    pub key: Name,
    pub client: u64,
    pub began: Millis,
    pub lock_until: Millis,
}

pub struct InFlight(HashMap<LockId, Load, BuildNoHashHasher<LockId>>);

impl InFlight {
    pub const NONE: Self = Self(HashMap::with_hasher(BuildNoHashHasher::new()));

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_LOADS
    }

    pub fn begin(&mut self, lock: LockId, load: impl FnOnce() -> Load) {
        if !self.is_full() {
            self.0.insert(lock, load());
        }
    }

    pub fn renew(&mut self, lock: LockId, lock_until: Millis) {
        self.0.entry(lock).and_modify(|load| load.lock_until = lock_until);
    }

    /// Returns when it began, if it was being followed.
    pub fn end(&mut self, lock: LockId) -> Option<Millis> {
        self.0.remove(&lock).map(|load| load.began)
    }

    /// Drops the loads whose locks have run out, apart from those that `is_kept` by a gate. While
    /// there is room they stay for `late_fill` more, so that a late fill's time is known.
    pub fn drop_silent(
        &mut self,
        late_fill: Millis,
        now: Millis,
        is_kept: impl Fn(LockId) -> bool,
    ) {
        let grace = if self.0.len() > MOST_LOADS / 2 { 0 } else { late_fill };
        self.0.retain(|lock, load| load.lock_until + grace > now || is_kept(*lock));
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = (LockId, &Load)> {
        self.0.iter().map(|(lock, load)| (*lock, load))
    }

    /// The oldest `count` of those that are `wanted`, oldest first.
    pub fn oldest(
        &self,
        count: usize,
        wanted: impl Fn(LockId, &Load) -> bool,
    ) -> Vec<(LockId, Load)> {
        let mut loads: Vec<_> = self.iter().filter(|(lock, load)| wanted(*lock, load)).collect();
        let age = |(_, load): &(_, &Load)| load.began;
        if count < loads.len() {
            loads.select_nth_unstable_by_key(count, age);
            loads.truncate(count);
        }
        loads.sort_unstable_by(|a, b| (age(a), &a.1.key).cmp(&(age(b), &b.1.key)));
        loads.into_iter().map(|(lock, load)| (lock, load.clone())).collect()
    }
}
