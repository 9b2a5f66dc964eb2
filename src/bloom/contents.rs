//! A filter's bits as one run of bytes, to allocate, read, merge and copy.
//!
//! The run holds the blocks of every layer in order, the serving chain's and then the
//! replacement's.

use std::mem;

use super::bits::Bits;
use super::budget::{Budget, Refusal};
use super::chain::Chain;
use super::filter::Filter;
use super::guard_state::GuardState;
use super::layer::Layer;

/// Bits travel in chunks of this size, which is under the lowest `proto-max-bulk-len`.
pub const CHUNK_BYTES: usize = 512 << 10;

impl Filter {
    /// The allocations that hold its bits and may be moved.
    pub fn movable(&mut self) -> impl Iterator<Item = &mut Box<[u8]>> {
        self.chains_mut().flat_map(|chain| &mut chain.layers).flat_map(|layer| layer.bits.movable())
    }

    /// Asks for all the memory that this filter takes.
    pub fn fits(&self, budget: &impl Budget) -> Result<(), Refusal> {
        budget.allow(self.memory(), self.chains().map(Chain::memory).max().unwrap_or(0))
    }

    pub fn allocate(&mut self) -> Result<(), Refusal> {
        let refusal = Refusal::NoMemory(self.memory());
        self.layers_mut().try_for_each(|layer| layer.bits.allocate()).map_err(|_| refusal)
    }

    /// Moves into this unallocated filter the bits of every layer that `earlier` has too. That makes one
    /// effect of growth, a refusal and each step of a rebuild: "the shape is now this".
    pub fn inherit(&mut self, earlier: &mut Self) {
        for old in earlier.chains_mut() {
            let Some(new) = self.chains_mut().find(|new| new.seed == old.seed) else { continue };
            for (new, old) in new.layers.iter_mut().zip(&mut old.layers) {
                if new.geometry == old.geometry {
                    mem::swap(&mut new.bits, &mut old.bits);
                }
            }
        }
    }

    /// Takes its bits away, to be dropped elsewhere. It must not be asked about items afterwards.
    pub fn take_bits(&mut self) -> impl Send + use<> {
        let take = |layer: &mut Layer| {
            mem::replace(&mut layer.bits, Bits::unallocated(layer.geometry.blocks))
        };
        self.layers_mut().map(take).collect::<Vec<_>>()
    }

    fn layers_mut(&mut self) -> impl Iterator<Item = &mut Layer> {
        self.chains_mut().flat_map(|chain| &mut chain.layers)
    }

    /// The length of its bits, in bytes.
    pub fn bits_len(&self) -> u64 {
        self.chains().map(Chain::bits_len).sum()
    }

    /// Appends `length` bytes of its bits to `out`, or as many as there are from `offset` on.
    pub(super) fn read(&self, offset: u64, length: usize, out: &mut Vec<u8>) {
        let (mut start, mut end) = (offset as usize, offset as usize + length);
        for layer in self.chains().flat_map(|chain| &chain.layers) {
            let length = layer.bits.len();
            layer.bits.read(start..end.min(length), out);
            (start, end) = (start.saturating_sub(length), end.saturating_sub(length));
        }
    }

    /// Visits all its bits, a chunk at a time, each with its offset.
    pub fn for_each_chunk(&self, mut visit: impl FnMut(u64, &[u8])) {
        let mut chunk = Vec::new();
        for offset in (0..self.bits_len()).step_by(CHUNK_BYTES) {
            chunk.clear();
            self.read(offset, CHUNK_BYTES, &mut chunk);
            visit(offset, &chunk);
        }
    }

    /// Sets the bits that are set in `bytes`. Any past [`Self::bits_len`] are ignored.
    pub fn merge(&mut self, offset: u64, mut bytes: &[u8]) -> Result<(), Refusal> {
        let mut start = offset as usize;
        for layer in self.layers_mut() {
            if let Some(room) = layer.bits.len().checked_sub(start) {
                let (here, rest) = bytes.split_at(room.min(bytes.len()));
                layer.bits.merge(start, here)?;
                bytes = rest;
            }
            start = start.saturating_sub(layer.bits.len());
        }
        Ok(())
    }

    /// What a copy of the serving chain alone is worth as a guard.
    pub(super) fn guard_state_of_copy(&self) -> GuardState {
        match self.guard_state() {
            GuardState::FirstLoad | GuardState::Restoring => GuardState::PartialCopy,
            guard_state => guard_state,
        }
    }

    /// Copies the serving chain. A rebuild stays behind, with the key that its loader adds to.
    pub fn copy(&self, budget: &impl Budget) -> Result<Self, Refusal> {
        let layers = self.serving.layers.iter();
        let layers =
            layers.map(|layer| Layer::unallocated(layer.geometry, layer.capacity, layer.items));
        let chain = Chain { layers: layers.collect(), ..self.serving };
        let mut copy = Self::new(chain, self.guard_state_of_copy());
        copy.fits(budget)?;
        let mut chunk = Vec::new();
        for offset in (0..copy.bits_len()).step_by(CHUNK_BYTES) {
            chunk.clear();
            self.read(offset, CHUNK_BYTES, &mut chunk);
            copy.merge(offset, &chunk)?;
        }
        Ok(copy)
    }
}
