//! A filter's shape as bytes. Every stored format is made of a shape and the filter's bits.
//!
//! ```text
//! shape    guard state, chain, restore?, rebuild?      `x?` is 0, or 1 and then x
//! chain    seed, rate (IEEE 754), expansion, layer count, layers
//! layer    blocks, spread, probes, capacity, items
//! restore  bytes loaded, bytes in the dump, items in the dump
//! rebuild  token (low, high), failed, chain?
//! ```
//!
//! Each field is a little-endian 64-bit word. Whatever carries a shape says its version. Version 2
//! adds the guard states 6 to 8.

use super::chain::{Chain, MAX_BLOCKS, MAX_LAYERS};
use super::filter::Filter;
use super::guard_state::{GuardState, Restore};
use super::layer::{Geometry, Layer, MAX_PROBES, MAX_SPREAD};
use super::rebuild::Rebuild;
use super::sizing::MIN_RATE;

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

    pub fn guard_state(&mut self) -> Result<GuardState, Damaged> {
        use GuardState::*;
        let word = self.word()?;
        let stored =
            [Guards, Implicit, FirstLoad, RefusedAdd, PartialCopy, Reserved, Doubted, Leased];
        stored.into_iter().find(|&guard_state| guard_state as u64 == word).ok_or(Damaged)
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
            layers.push(Layer::unallocated(geometry, capacity, items));
        }
        Ok(Chain { seed, rate, expansion, layers })
    }
}

pub(super) fn put_chain(out: &mut Vec<u8>, chain: &Chain) {
    put(out, [chain.seed, chain.rate.to_bits(), chain.expansion.into(), chain.layers.len() as u64]);
    for layer in &chain.layers {
        let Geometry { blocks, spread, probes } = layer.geometry;
        // A layer that was loaded with the largest count may have taken more items since.
        let items = layer.items.min(MAX_COUNT);
        put(out, [blocks.into(), spread.into(), probes.into(), layer.capacity, items]);
    }
}

impl Filter {
    pub fn shape(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [self.guard_state.get() as u64]);
        put_chain(&mut out, &self.serving);
        put(&mut out, [self.restore.is_some().into()]);
        if let Some(restore) = &self.restore {
            put(&mut out, [restore.loaded, restore.length, restore.items]);
        }
        put(&mut out, [self.rebuild.is_some().into()]);
        if let Some(rebuild) = &self.rebuild {
            put(&mut out, [rebuild.token as u64, (rebuild.token >> 64) as u64]);
            put(&mut out, [rebuild.failed.into(), rebuild.replacement.is_some().into()]);
            rebuild.replacement.iter().for_each(|chain| put_chain(&mut out, chain));
        }
        out
    }

    /// A filter of this shape with no blocks yet, so a declared size costs nothing. It must not be
    /// asked about items before [`Self::allocate`], or [`Self::merge`] of all its bits.
    pub fn from_shape(shape: &[u8]) -> Result<Self, Damaged> {
        let mut reader = Reader(shape);
        let guard_state = reader.guard_state()?;
        let mut filter = Self::new(reader.chain()?, guard_state);
        if reader.flag()? {
            let loaded = reader.within(0, filter.serving.bits_len())?;
            let length = reader.within(loaded + 1, filter.serving.bits_len())?;
            filter.restore = Some(Box::new(Restore { loaded, length, items: reader.word()? }));
        }
        let first_load = guard_state == GuardState::FirstLoad;
        if reader.flag()? {
            let token = u128::from(reader.word()?) | u128::from(reader.word()?) << 64;
            let failed = reader.flag()?;
            let replacement = reader.flag()?.then(|| reader.chain()).transpose()?;
            if replacement.is_some() == (failed || first_load) {
                return Err(Damaged);
            }
            let rebuild =
                Rebuild { token, replacement, failed, role_changes: None, overfill: false };
            filter.rebuild = Some(Box::new(rebuild));
        } else if first_load {
            return Err(Damaged);
        }
        reader.0.is_empty().then_some(filter).ok_or(Damaged)
    }
}
