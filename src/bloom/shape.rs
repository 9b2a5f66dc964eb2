//! A filter as bytes: its shape, and then its bits. Every stored format is made of these two.
//!
//! ```text
//! shape    standing, chain, restore?, rebuild?         `x?` is 0, or 1 and then x
//! chain    seed, rate (IEEE 754), expansion, layer count, layers
//! layer    blocks, spread, probes, capacity, items
//! restore  bytes loaded, bytes in the dump, items in the dump
//! rebuild  token (low, high), failed, chain?
//! ```
//!
//! Each field is a little-endian 64-bit word. The bits are the blocks of every layer in order,
//! the serving chain's and then the replacement's. Whatever carries a shape says its version.

use std::mem;

use super::bits::BLOCK_BYTES;
use super::chain::{MAX_BLOCKS, MAX_LAYERS};
use super::dump::Restore;
use super::filter::Rebuild;
use super::layer::{Geometry, Layer, MAX_PROBES, MAX_SPREAD};
use super::{Budget, Chain, Filter, MIN_RATE, Refusal, Standing};

/// Bits travel in chunks of this size, which is under the lowest `proto-max-bulk-len`.
pub const CHUNK_BYTES: usize = 512 << 10;
/// Counts stay so far below 2^63 that no sum of them overflows.
const MAX_COUNT: u64 = 1 << 48;

/// The bytes are not a filter's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

pub(super) fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u64>) {
    out.extend(words.into_iter().flat_map(u64::to_le_bytes));
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn word(&mut self) -> Result<u64, Damaged> {
        let (word, rest) = self.0.split_first_chunk().ok_or(Damaged)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    fn within(&mut self, least: u64, most: impl Into<u64>) -> Result<u64, Damaged> {
        let word = self.word()?;
        (least..=most.into()).contains(&word).then_some(word).ok_or(Damaged)
    }

    pub fn flag(&mut self) -> Result<bool, Damaged> {
        Ok(self.within(0, true)? == 1)
    }

    pub fn standing(&mut self) -> Result<Standing, Damaged> {
        use Standing::{FirstLoad, Guards, Implicit, PartialCopy, RefusedAdd};
        let word = self.word()?;
        let stored = [Guards, Implicit, FirstLoad, RefusedAdd, PartialCopy];
        stored.into_iter().find(|&standing| standing as u64 == word).ok_or(Damaged)
    }

    pub fn chain(&mut self) -> Result<Chain, Damaged> {
        let (seed, rate) = (self.word()?, f64::from_bits(self.word()?));
        if !(MIN_RATE..=0.25).contains(&rate) {
            return Err(Damaged);
        }
        let expansion = self.within(0, u16::MAX)? as u16;
        let count = self.within(1, if expansion == 0 { 1 } else { MAX_LAYERS as u64 })?;
        let mut layers = Vec::with_capacity(count as usize);
        let mut blocks_left = MAX_BLOCKS;
        for _ in 0..count {
            let geometry = Geometry {
                blocks: self.within(1, blocks_left)? as u32,
                spread: self.within(1, MAX_SPREAD)? as u8,
                probes: self.within(1, MAX_PROBES)? as u8,
            };
            blocks_left -= u64::from(geometry.blocks);
            let (capacity, items) = (self.within(1, MAX_COUNT)?, self.within(0, MAX_COUNT)?);
            layers.push(Layer::hollow(geometry, capacity, items));
        }
        Ok(Chain { seed, rate, expansion, layers, urgent: false.into() })
    }
}

impl Chain {
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        put(out, [self.seed, self.rate.to_bits(), self.expansion.into(), self.layers.len() as u64]);
        for layer in &self.layers {
            let Geometry { blocks, spread, probes } = layer.geometry;
            put(out, [blocks.into(), spread.into(), probes.into(), layer.capacity, layer.items]);
        }
    }

    /// The length of its bits, in bytes.
    pub fn bits_len(&self) -> u64 {
        self.blocks() * BLOCK_BYTES as u64
    }
}

impl Filter {
    pub fn shape(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [self.standing as u64]);
        self.serving.put(&mut out);
        put(&mut out, [self.restore.is_some().into()]);
        if let Some(restore) = &self.restore {
            put(&mut out, [restore.loaded, restore.length, restore.items]);
        }
        put(&mut out, [self.rebuild.is_some().into()]);
        if let Some(rebuild) = &self.rebuild {
            put(&mut out, [rebuild.token as u64, (rebuild.token >> 64) as u64]);
            put(&mut out, [rebuild.failed.into(), rebuild.replacement.is_some().into()]);
            rebuild.replacement.iter().for_each(|chain| chain.put(&mut out));
        }
        out
    }

    /// A filter of this shape with no blocks yet, so a declared size costs nothing. It must not be
    /// asked about items before [`Self::allocate`], or [`Self::merge`] of all its bits.
    pub fn hollow(shape: &[u8]) -> Result<Self, Damaged> {
        let mut reader = Reader(shape);
        let standing = reader.standing()?;
        let mut filter = Self::new(reader.chain()?, standing);
        if reader.flag()? {
            let loaded = reader.within(0, filter.serving.bits_len())?;
            let length = reader.within(loaded + 1, filter.serving.bits_len())?;
            filter.restore = Some(Box::new(Restore { loaded, length, items: reader.word()? }));
        }
        let first_load = standing == Standing::FirstLoad;
        if reader.flag()? {
            let token = u128::from(reader.word()?) | u128::from(reader.word()?) << 64;
            let failed = reader.flag()?;
            let replacement = reader.flag()?.then(|| reader.chain()).transpose()?;
            if replacement.is_some() == (failed || first_load) {
                return Err(Damaged);
            }
            let rebuild = Rebuild { token, replacement, failed, term: None, overfill: false };
            filter.rebuild = Some(Box::new(rebuild));
        } else if first_load {
            return Err(Damaged);
        }
        reader.0.is_empty().then_some(filter).ok_or(Damaged)
    }

    /// Asks for all the memory that this filter takes.
    pub fn fits(&self, budget: &impl Budget) -> Result<(), Refusal> {
        budget.allow(self.memory(), self.chains().map(Chain::memory).max().unwrap_or(0))
    }

    pub fn allocate(&mut self) -> Result<(), Refusal> {
        let refusal = Refusal::NoMemory(self.memory());
        self.layers_mut().try_for_each(|layer| layer.bits.allocate()).map_err(|_| refusal)
    }

    /// Moves into this hollow filter the bits of every layer that `earlier` has too. That makes one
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
    pub(super) fn standing_of_copy(&self) -> Standing {
        match self.standing() {
            Standing::FirstLoad | Standing::Restoring => Standing::PartialCopy,
            standing => standing,
        }
    }

    /// Copies the serving chain. A rebuild stays behind, with the key that its loader adds to.
    pub fn copy(&self, budget: &impl Budget) -> Result<Self, Refusal> {
        let layers = self.serving.layers.iter();
        let layers = layers.map(|layer| Layer::hollow(layer.geometry, layer.capacity, layer.items));
        let chain = Chain { layers: layers.collect(), urgent: false.into(), ..self.serving };
        let mut copy = Self::new(chain, self.standing_of_copy());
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
