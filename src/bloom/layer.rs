//! One fixed-size filter, and the mapping from an item to its bits, which is a stored format.
//!
//! An item is hashed once, with XXH3-128 under the chain's seed. The two halves are the state and
//! the step of a random sequence, mixed as in Wang Yi's wyrand. Each block that an item visits
//! takes two words of that: one picks the block, and the other gives up to seven 9-bit positions in
//! it. Unlike double hashing, this leaves the positions independent however small the layer is.

use bitvec::order::Lsb0;
use bitvec::view::BitView;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::bits::{Bits, prefetch};

pub const BLOCK_BITS: f64 = 512.0;
pub const MAX_PROBES: u8 = 7;
pub const MAX_SPREAD: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub blocks: u32,
    /// Blocks per item.
    pub spread: u8,
    /// Bits per item in each of those.
    pub probes: u8,
}

/// An item's sequence of words, as one layer reads it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hash {
    state: u64,
    step: u64,
}

impl Hash {
    #[inline]
    pub fn new(item: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(item, seed);
        Self { state: hash as u64, step: (hash >> 64) as u64 | 1 }
    }

    /// Skips the words of earlier layers.
    #[inline]
    pub fn for_layer(self, layer: usize) -> Self {
        Self { state: self.at(layer as u64 * 2 * u64::from(MAX_SPREAD)), ..self }
    }

    #[inline]
    fn at(self, position: u64) -> u64 {
        self.state.wrapping_add(self.step.wrapping_mul(position))
    }

    #[inline]
    fn word(self, position: u8) -> u64 {
        let state = self.at(position.into());
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        product as u64 ^ (product >> 64) as u64
    }
}

impl Geometry {
    #[inline]
    fn block(self, hash: Hash, visit: u8) -> u32 {
        ((u128::from(hash.word(2 * visit)) * u128::from(self.blocks)) >> 64) as u32
    }

    #[inline]
    fn positions(self, hash: Hash, visit: u8) -> impl Iterator<Item = usize> {
        let word = hash.word(2 * visit + 1);
        (0..self.probes.min(MAX_PROBES)).map(move |probe| (word >> (9 * probe)) as usize % 512)
    }
}

#[derive(Debug)]
pub struct Layer {
    pub geometry: Geometry,
    pub capacity: u64,
    /// How many adds were new to the chain while this layer was its last.
    pub items: u64,
    pub bits: Bits,
}

impl Layer {
    pub fn unallocated(geometry: Geometry, capacity: u64, items: u64) -> Self {
        Self { geometry, capacity, items, bits: Bits::unallocated(geometry.blocks) }
    }

    pub fn memory(&self) -> u64 {
        (size_of::<Self>() + self.bits.memory()) as u64
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: Hash) {
        for visit in 0..self.geometry.spread {
            prefetch(self.bits.block(self.geometry.block(hash, visit)));
        }
    }

    #[inline(always)]
    pub fn contains(&self, hash: Hash) -> bool {
        (0..self.geometry.spread).all(|visit| {
            let block = self.bits.block(self.geometry.block(hash, visit)).view_bits::<Lsb0>();
            // Half the bits are set, so stopping at the first clear one would be a coin toss for
            // the branch predictor.
            self.geometry.positions(hash, visit).fold(true, |all, bit| all & block[bit])
        })
    }

    /// Returns whether the item is new.
    #[inline(always)]
    pub fn insert(&mut self, hash: Hash) -> bool {
        let mut new = false;
        for visit in 0..self.geometry.spread {
            let block = self.bits.block_mut(self.geometry.block(hash, visit));
            let block = block.view_bits_mut::<Lsb0>();
            for bit in self.geometry.positions(hash, visit) {
                new |= !block.replace(bit, true);
            }
        }
        self.items += u64::from(new);
        new
    }
}
