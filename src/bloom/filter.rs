//! What a key holds: a chain, whether it may guard, and the rebuild that will replace it.
//!
//! Freeing a large chain is slow, so a method that is done with one passes it to `discard`, and the
//! caller decides where it is dropped.

use std::cell::Cell;
use std::mem;

use super::budget::{Budget, Refusal};
use super::chain::{BATCH, Chain};
use super::guard_state::{GuardState, Restore};
use super::layer::Hash;
use super::rebuild::{Rebuild, RebuildError, RebuildState, RoleChanges};

#[derive(Debug)]
pub struct Filter {
    pub(super) serving: Chain,
    /// Never `Restoring`: `restore` says that, and this is what follows it.
    pub(super) guard_state: Cell<GuardState>,
    pub(super) restore: Option<Box<Restore>>,
    pub(super) rebuild: Option<Box<Rebuild>>,
}

impl Filter {
    pub(super) fn new(serving: Chain, guard_state: GuardState) -> Self {
        Self { serving, guard_state: guard_state.into(), restore: None, rebuild: None }
    }

    pub fn reserved(chain: Chain) -> Self {
        Self::new(chain, GuardState::Reserved)
    }

    pub fn implicit(chain: Chain) -> Self {
        Self::new(chain, GuardState::Implicit)
    }

    /// Begins a rebuild where there was no filter.
    pub fn first_load(chain: Chain, token: u128, role_changes: RoleChanges) -> Self {
        let mut filter = Self::new(chain, GuardState::FirstLoad);
        filter.open(token, role_changes, None);
        filter
    }

    #[inline]
    pub fn serving(&self) -> &Chain {
        &self.serving
    }

    #[inline]
    pub fn replacement(&self) -> Option<&Chain> {
        self.rebuild.as_ref()?.replacement.as_ref()
    }

    #[inline]
    pub(super) fn replacement_mut(&mut self) -> Option<&mut Chain> {
        self.rebuild.as_mut()?.replacement.as_mut()
    }

    pub fn guard_state(&self) -> GuardState {
        if self.restore.is_some() { GuardState::Restoring } else { self.guard_state.get() }
    }

    /// It may have lost its last items.
    pub fn doubt(&self) {
        self.guard_state.update(|it| if it.is_complete() { GuardState::Doubted } else { it });
    }

    /// From now on it guards only with a lease. Returns false, and does nothing, unless it is complete.
    pub fn require_lease(&mut self) -> bool {
        let is_complete = self.guard_state().is_complete();
        if is_complete {
            self.guard_state.set(GuardState::Leased);
        }
        is_complete
    }

    /// Takes its owner's word that it is complete, unless it is known not to be.
    pub fn vouch_for(&mut self) -> Result<(), GuardState> {
        use GuardState::{FirstLoad, RefusedAdd, Restoring};
        if let state @ (FirstLoad | RefusedAdd | Restoring) = self.guard_state() {
            return Err(state);
        }
        self.guard_state.set(GuardState::Guards);
        Ok(())
    }

    pub fn memory(&self) -> u64 {
        let chains = self.chains().map(|chain| chain.memory() - size_of::<Chain>() as u64);
        let restore = self.restore.as_deref().map_or(0, size_of_val);
        let rebuild = self.rebuild.as_deref().map_or(0, size_of_val);
        (size_of::<Self>() + restore + rebuild) as u64 + chains.sum::<u64>()
    }

    pub(super) fn chains(&self) -> impl Iterator<Item = &Chain> {
        std::iter::once(&self.serving).chain(self.replacement())
    }

    pub(super) fn chains_mut(&mut self) -> impl Iterator<Item = &mut Chain> {
        let replacement = self.rebuild.as_mut().and_then(|rebuild| rebuild.replacement.as_mut());
        std::iter::once(&mut self.serving).chain(replacement)
    }

    /// Adds items in order, telling `answer` whether each is new to the serving chain. Stops before
    /// the first one that needs [`Self::make_room`], so the shape changes in its counts alone.
    ///
    /// Returns how many items it took, and whether they changed anything.
    #[inline]
    pub fn add(
        &mut self,
        items: &[impl AsRef<[u8]>],
        mut answer: impl FnMut(bool),
    ) -> (usize, bool) {
        let (mut taken, mut changed) = (0, false);
        // A lone item has no misses to overlap.
        if let [item] = items {
            let hash = |chain: &Chain| chain.hash(item.as_ref());
            let new = self.take(hash(&self.serving), self.replacement().map(hash), &mut changed);
            return (new.map(answer).map_or(0, |()| 1), changed);
        }
        let mut hashes = [Hash::default(); BATCH];
        let mut rebuild_hashes = None;
        for batch in items.chunks(BATCH) {
            self.serving.prepare(batch, &mut hashes);
            if let Some(replacement) = self.replacement() {
                replacement.prepare(batch, rebuild_hashes.insert([Hash::default(); BATCH]));
            }
            for (index, &hash) in hashes[..batch.len()].iter().enumerate() {
                let rebuild_hash = rebuild_hashes.as_ref().map(|hashes| hashes[index]);
                let Some(new) = self.take(hash, rebuild_hash, &mut changed) else {
                    return (taken, changed);
                };
                taken += 1;
                answer(new);
            }
        }
        (taken, changed)
    }

    /// Puts an item into both chains or, if one lacks room, into neither.
    #[inline(always)]
    fn take(&mut self, hash: Hash, rebuild_hash: Option<Hash>, changed: &mut bool) -> Option<bool> {
        if self.serving_lacks_room(hash) {
            return None;
        }
        // Whatever the serving chain says: its false positive may be a new row.
        if let Some(hash) = rebuild_hash
            && let Some(replacement) = self.replacement_mut()
        {
            if replacement.lacks_room(hash) {
                return None;
            }
            *changed |= replacement.insert(hash);
        }
        let new = self.serving.insert(hash);
        *changed |= new;
        Some(new)
    }

    #[inline]
    fn serving_lacks_room(&self, hash: Hash) -> bool {
        self.serving.lacks_room(hash) && !self.rebuild.as_ref().is_some_and(|open| open.overfill)
    }

    /// Changes the shape so that [`Self::add`] takes the item at which it stopped. After a refusal
    /// the filter no longer guards.
    pub fn make_room(
        &mut self,
        item: &[u8],
        budget: &impl Budget,
        discard: impl FnMut(Chain),
    ) -> Result<(), Refusal> {
        if let Some(rebuild) = &mut self.rebuild
            && let Some(replacement) = &mut rebuild.replacement
            && replacement.lacks_room(replacement.hash(item))
            && replacement.grow(budget).is_err()
        {
            rebuild.replacement.take().into_iter().for_each(discard);
            (rebuild.failed, rebuild.overfill) = (true, false);
        }
        if !self.serving_lacks_room(self.serving.hash(item)) {
            return Ok(());
        }
        self.serving.grow(budget).or_else(|refusal| {
            match &mut self.rebuild {
                Some(rebuild) if rebuild.replacement.is_some() => {
                    rebuild.overfill = true;
                    return Ok(());
                }
                Some(rebuild) if self.guard_state.get() == GuardState::FirstLoad => {
                    rebuild.failed = true
                }
                _ => self.guard_state.set(GuardState::RefusedAdd),
            }
            Err(refusal)
        })
    }

    /// Adds an item that a primary has accepted, with no regard for capacity.
    pub fn replay(&mut self, item: &[u8]) -> bool {
        if let Some(replacement) = self.replacement_mut() {
            replacement.insert(replacement.hash(item));
        }
        self.serving.insert(self.serving.hash(item))
    }

    /// Opens a rebuild, in place of any that is open.
    pub fn begin(
        &mut self,
        chain: Chain,
        token: u128,
        role_changes: RoleChanges,
        mut discard: impl FnMut(Chain),
    ) {
        if self.guard_state.get() == GuardState::FirstLoad {
            discard(mem::replace(self, Self::first_load(chain, token, role_changes)).serving);
        } else {
            self.close().into_iter().for_each(discard);
            self.open(token, role_changes, Some(chain));
        }
    }

    /// Ends the rebuild, and returns its replacement.
    fn close(&mut self) -> Option<Chain> {
        self.rebuild.take()?.replacement
    }

    fn open(&mut self, token: u128, role_changes: RoleChanges, replacement: Option<Chain>) {
        let rebuild = Rebuild {
            token,
            replacement,
            failed: false,
            role_changes: Some(role_changes),
            overfill: false,
        };
        self.rebuild = Some(Box::new(rebuild));
    }

    pub fn rebuild_state(&self, role_changes: RoleChanges) -> Option<RebuildState> {
        self.rebuild.as_ref().map(|rebuild| {
            match (rebuild.failed, rebuild.role_changes == Some(role_changes)) {
                (true, _) => RebuildState::Failed,
                (false, false) => RebuildState::Interrupted,
                (false, true) => RebuildState::Open,
            }
        })
    }

    fn is_rebuilding(&self, token: u128) -> bool {
        self.rebuild.as_ref().is_some_and(|rebuild| rebuild.token == token)
    }

    /// Puts the replacement in service. An error changes nothing.
    pub fn commit(
        &mut self,
        token: u128,
        role_changes: RoleChanges,
        discard: impl FnOnce(Chain),
    ) -> Result<(), RebuildError> {
        match self.rebuild_state(role_changes).filter(|_| self.is_rebuilding(token)) {
            None => return Err(RebuildError::NotOpen),
            Some(RebuildState::Failed) => return Err(RebuildError::Failed),
            Some(RebuildState::Interrupted) => return Err(RebuildError::Interrupted),
            Some(RebuildState::Open) => {}
        }
        if let Some(replacement) = self.close() {
            discard(mem::replace(&mut self.serving, replacement));
        }
        self.guard_state.set(GuardState::Guards);
        self.restore = None;
        Ok(())
    }

    /// Drops the rebuild, and returns true. A first load is nothing but its rebuild, so for one this
    /// returns false, and the caller removes the key.
    pub fn abort(&mut self, token: u128, discard: impl FnMut(Chain)) -> Result<bool, RebuildError> {
        if !self.is_rebuilding(token) {
            return Err(RebuildError::NotOpen);
        }
        let remains = self.guard_state.get() != GuardState::FirstLoad;
        if remains {
            self.close().into_iter().for_each(discard);
        }
        Ok(remains)
    }
}
