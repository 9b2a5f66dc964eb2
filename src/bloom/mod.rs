//! A scalable Bloom filter in cache-line blocks, which knows whether it may be trusted to say no.
//!
//! ```text
//! Filter   what a key holds: the serving chain, its standing as a guard, an open rebuild
//! Chain    one seed, and layers of growing capacity and falling error rate
//! Layer    a geometry: `blocks` of 512 bits; an item sets `probes` bits in each of `spread` blocks
//! Bits     the blocks, in allocations that waste nothing
//! ```
//!
//! A classic filter scatters an item's bits over its whole array, a cache miss each. Keeping them
//! in one to a few cache lines costs about 4% more memory, and lets a batch fetch all its lines at
//! once.
//!
//! A filter is its *shape* and its bits. The shape is a few integers, and only a primary decides
//! it: floating point and limits never reach a replica. Bits are only ever set, so replaying the
//! same items into the same shape gives the same filter.

mod bits;
mod chain;
mod dump;
mod filter;
mod layer;
mod shape;
mod sizing;
#[cfg(test)]
mod tests;

pub use chain::{BATCH, Chain, Spec};
pub use dump::{Chunk, DumpError};
pub use filter::{Filter, RebuildError, RebuildState, Standing};
pub use shape::{CHUNK_BYTES, Damaged};
pub use sizing::MIN_RATE;

/// Why a filter cannot be made, or cannot take another item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It does not scale, and holds its capacity.
    Full,
    /// It has as many layers as a filter may have.
    TooManyLayers,
    /// It would take this many bytes, which is more than one filter may.
    TooLarge(u64),
    /// This many more bytes are not to be had.
    NoMemory(u64),
}

/// Says whether memory may be taken, before it is.
pub trait Budget {
    /// Asks for `more` bytes, for a chain that will then take `total`.
    fn allow(&self, more: u64, total: u64) -> Result<(), Refusal>;
}

/// For repeating what a primary has already decided.
pub struct Unlimited;

impl Budget for Unlimited {
    fn allow(&self, _more: u64, _total: u64) -> Result<(), Refusal> {
        Ok(())
    }
}
