//! Layers that together keep one error rate, however many items come.
//!
//! New items go into the last layer, and a lookup asks them all, so their rates add up (Almeida et
//! al., "Scalable Bloom Filters"). Layer `i` gets `1 / ((i + 1)(i + 2))` of the promised rate: 1/2,
//! 1/6, 1/12 and so on. That sums to 1 like the usual halving, but late layers need far fewer bits.

use super::bits::BLOCK_BYTES;
use super::budget::{Budget, Refusal};
use super::layer::{Hash, Layer};
use super::sizing;

/// How many items are hashed and prefetched before the first of them is looked at.
pub const BATCH: usize = 32;
pub const MAX_LAYERS: usize = 1024;
/// No chain has more blocks than one layer can count, whatever a budget allows.
pub const MAX_BLOCKS: u64 = u32::MAX as u64;
/// A layer with fewer blocks stays in the processor's cache, and prefetching it only costs time.
const PREFETCH_FROM: u32 = 4096;

/// What a user asks for.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// From [`sizing::MIN_RATE`] to 0.25.
    pub rate: f64,
    /// At least 1.
    pub capacity: u64,
    /// Each layer's capacity as a multiple of the one before. Zero: there is only one layer.
    pub expansion: u16,
}

#[derive(Debug)]
pub struct Chain {
    /// Random, so it also tells one chain from another.
    pub(super) seed: u64,
    pub(super) rate: f64,
    pub(super) expansion: u16,
    /// Never empty.
    pub(super) layers: Vec<Layer>,
}

impl Chain {
    pub fn new(spec: Spec, seed: u64, budget: &impl Budget) -> Result<Self, Refusal> {
        let mut chain =
            Self { seed, rate: spec.rate, expansion: spec.expansion, layers: Vec::new() };
        chain.push(spec.capacity, budget)?;
        Ok(chain)
    }

    /// Adds the next layer.
    pub(super) fn grow(&mut self, budget: &impl Budget) -> Result<(), Refusal> {
        match (self.expansion, self.layers.len()) {
            (0, _) => Err(Refusal::Full),
            (_, MAX_LAYERS..) => Err(Refusal::TooManyLayers),
            (factor, _) => self.push(self.last().capacity.saturating_mul(factor.into()), budget),
        }
    }

    fn push(&mut self, capacity: u64, budget: &impl Budget) -> Result<(), Refusal> {
        let before = self.layers.len() as f64;
        let shares = if self.expansion == 0 { 1.0 } else { (before + 1.0) * (before + 2.0) };
        let geometry = sizing::geometry(capacity, self.rate / shares).map_err(Refusal::TooLarge)?;
        let mut layer = Layer::unallocated(geometry, capacity, 0);
        let total = self.memory() + layer.memory();
        if self.blocks() + u64::from(geometry.blocks) > MAX_BLOCKS {
            return Err(Refusal::TooLarge(total));
        }
        budget.allow(layer.memory(), total)?;
        layer.bits.allocate().map_err(|_| Refusal::NoMemory(layer.memory()))?;
        self.layers.reserve_exact(1);
        self.layers.push(layer);
        Ok(())
    }

    #[inline]
    fn last(&self) -> &Layer {
        self.layers.last().expect("a chain has a layer")
    }

    /// Whether the item is new, and the last layer holds its capacity.
    #[inline]
    pub(super) fn lacks_room(&self, hash: Hash) -> bool {
        self.last().items >= self.last().capacity && !self.holds(hash)
    }

    #[inline]
    pub(super) fn hash(&self, item: &[u8]) -> Hash {
        Hash::new(item, self.seed)
    }

    /// Hashes up to [`BATCH`] items and starts to fetch their blocks, so that the misses overlap.
    #[inline]
    pub(super) fn prepare(&self, items: &[impl AsRef<[u8]>], hashes: &mut [Hash; BATCH]) {
        for (hash, item) in hashes.iter_mut().zip(items) {
            *hash = self.hash(item.as_ref());
        }
        let layers = self.layers.iter().enumerate().rev();
        for (index, layer) in layers.take_while(|(_, layer)| layer.geometry.blocks >= PREFETCH_FROM)
        {
            hashes[..items.len()].iter().for_each(|hash| layer.prefetch(hash.for_layer(index)));
        }
    }

    #[inline]
    pub(super) fn holds(&self, hash: Hash) -> bool {
        any_holds(&self.layers, hash)
    }

    /// Returns whether the item is new. The caller sees to it that there is room.
    #[inline(always)]
    pub(super) fn insert(&mut self, hash: Hash) -> bool {
        let (last, earlier) = self.layers.split_last_mut().expect("a chain has a layer");
        !any_holds(earlier, hash) && last.insert(hash.for_layer(earlier.len()))
    }

    /// False only if the item was never added.
    #[inline]
    pub fn contains(&self, item: &[u8]) -> bool {
        self.holds(self.hash(item))
    }

    /// Gives `answer` what [`Self::contains`] says of each item, in order, and faster.
    #[inline]
    pub fn contains_each(&self, items: &[impl AsRef<[u8]>], mut answer: impl FnMut(bool)) {
        let mut hashes = [Hash::default(); BATCH];
        for batch in items.chunks(BATCH) {
            self.prepare(batch, &mut hashes);
            hashes[..batch.len()].iter().for_each(|&hash| answer(self.holds(hash)));
        }
    }

    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn expansion(&self) -> u16 {
        self.expansion
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.capacity).sum()
    }

    /// How many adds were new.
    pub fn items(&self) -> u64 {
        self.layers.iter().map(|layer| layer.items).sum()
    }

    fn blocks(&self) -> u64 {
        self.layers.iter().map(|layer| u64::from(layer.geometry.blocks)).sum()
    }

    /// The length of its bits, in bytes.
    pub fn bits_len(&self) -> u64 {
        self.blocks() * BLOCK_BYTES as u64
    }

    pub fn memory(&self) -> u64 {
        size_of::<Self>() as u64 + self.layers.iter().map(Layer::memory).sum::<u64>()
    }
}

/// Asks the latest layer first, which is the largest. `Iterator::any` would not be inlined.
#[inline(always)]
fn any_holds(layers: &[Layer], hash: Hash) -> bool {
    for (index, layer) in layers.iter().enumerate().rev() {
        if layer.contains(hash.for_layer(index)) {
            return true;
        }
    }
    false
}
