//! Native data types: one safe trait behind all of the server's type callbacks.

use std::ffi::CStr;

use super::packed::Packed;
use super::redis::Defrag;
use super::registration::Registered;
use super::stream::{Loader, Saver};
use super::text::KeyName;
use super::word::Word;
use crate::error::Result;

/// A type of the module `M`.
pub trait Native<M>: Registered {
    /// Nine characters: what `TYPE` shows, and what ties stored data to this module.
    const NAME: &'static CStr;
    /// The newest RDB encoding. `load` is never given a newer one.
    const VERSION: i32;
    /// Whether data outside the keyspace is saved with this type.
    const HAS_AUX: bool = false;

    /// There is no `key` if another module is loading the value.
    fn load(
        module: &M,
        from: &mut impl Loader,
        key: Option<KeyName>,
        version: i32,
    ) -> Result<Box<Packed<Self>>>;
    fn save(module: &M, this: &Packed<Self>, to: &mut impl Saver);
    /// Gives `emit` each command of a rewritten AOF, without its key. The server adds the expiry.
    fn rewrite(module: &M, this: &Packed<Self>, emit: &mut dyn FnMut(&CStr, &[Word]));
    /// Feeds `DEBUG DIGEST`, in order.
    fn digest(module: &M, this: &Packed<Self>, add: &mut dyn FnMut(&[u8]));
    /// `None` makes `COPY` fail.
    fn copy(module: &M, this: &Packed<Self>, to: KeyName) -> Option<Box<Packed<Self>>>;
    /// The bytes that it takes beyond its own allocation, in a key whose name is this long.
    fn memory(&self, name_len: usize) -> usize;
    /// Moves what it owns. Returns true if it paused and wants another step.
    fn defrag(&mut self, defrag: &mut Defrag) -> bool;
    /// The value is leaving this key, by any command, expiry or eviction, but not by a flush. The
    /// keyspace is in mid-change and must not be touched.
    fn unlinked(&self, module: &M, key: KeyName);

    /// About how many allocations it owns. Large values are freed and defragmented in the background.
    fn effort(&self) -> usize {
        1
    }

    /// Saved after the keys, from Redis 7.2. If it writes nothing, the RDB has no trace of it.
    /// Redis 7.0's only hook would tie every RDB to the module, so there nothing is saved.
    fn save_aux(_module: &M, _to: &mut impl Saver) {}

    fn load_aux(_module: &M, _from: &mut impl Loader, _version: i32) -> Result {
        Ok(())
    }
}
