//! A scalable Bloom filter in cache-line blocks, which knows whether it may be trusted to say no.
//!
//! ```text
//! Filter   what a key holds: the serving chain, whether it may guard, an open rebuild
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
mod budget;
mod chain;
mod contents;
mod dump;
mod filter;
mod guard_state;
mod layer;
mod rebuild;
mod shape;
mod sizing;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Refusal, Unlimited};
pub use chain::{BATCH, Chain, Spec};
pub use contents::CHUNK_BYTES;
pub use dump::{Chunk, DumpError};
pub use filter::Filter;
pub use guard_state::GuardState;
pub use rebuild::{RebuildError, RebuildState, RoleChanges};
pub use shape::Damaged;
pub use sizing::MIN_RATE;
