//! Tags. There is no I/O here, and time is an argument.
//!
//! ```text
//! entry -> TagSet { stamp, tags } -> Tag { name, its invalidations, the names of its keys }
//! Tags   the tags by name, the stamps, and the history of recent invalidations
//! ```
//!
//! An entry points to shared, counted tags, and remembers the stamp at which it was stored.
//! Invalidating a tag gives it a later stamp, and that alone makes every such entry read as
//! invalidated, under any name. The names that a tag keeps serve only the sweep, which reclaims the
//! memory afterwards, so they may be wrong without harm. A tag goes with its last entry.
//!
//! A fill may name a tag that no entry carried when it was invalidated. The history covers that.

mod all;
mod history;
mod invalidations;
mod key_set;
mod message;
mod registry;
mod set;

#[cfg(test)]
mod tests;

pub use all::Tags;
pub use invalidations::TagInvalidation;
pub use key_set::{KeySet, Keys};
pub use message::{Confirmation, Message};
pub use registry::{LONGEST_TAG, MOST_NAME_BYTES, MOST_TAGS, Tag};
pub use set::TagSet;
