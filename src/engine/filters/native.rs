//! The filter as a native type of the server's. In an RDB it is a string with its shape, and then
//! strings that together are its bits.

use std::ffi::CStr;

use super::limits::{self, Limits};
use super::store;
use super::stored::StoredFilter;
use crate::bloom::{Filter, Unlimited};
use crate::engine::effects::APPLY;
use crate::error::{Error, Result};
use crate::host::{self, Aof, Defrag, Digest, Loader, Native, Packed, Saver, Str, log_warning};

/// Whether the filter for this key is a client's request. The callbacks are not told who is asking.
///
/// Redis completes an atomic migration even if a `RESTORE` or `COPY` in it fails, so refusing one
/// would lose the filter. Valkey abandons the migration instead.
fn is_limited(key: &[u8]) -> bool {
    let flags = host::Flags::of_server();
    !(flags.replica() || flags.replaying() || host::arrives_by_slot_import(key))
}

impl Native for StoredFilter {
    const NAME: &'static CStr = c"cache-blm";
    const VERSION: i32 = 1;

    /// Memory is taken as the bits arrive, never on the word of the shape.
    fn load(from: &mut Loader, _version: i32) -> Result<Box<Packed<Self>>> {
        let mut filter =
            Filter::from_shape(from.bytes()?.bytes()).map_err(|_| Error::damaged("filter"))?;
        if from.destination().is_none_or(|(_, key)| is_limited(key)) {
            filter.fits(&Limits).map_err(limits::cannot_create)?;
        }
        let (mut offset, end) = (0, filter.bits_len());
        while offset < end {
            let chunk = from.bytes()?;
            let length = chunk.bytes().len() as u64;
            if !(1..=end - offset).contains(&length) {
                return Err(Error::damaged("filter"));
            }
            filter.merge(offset, chunk.bytes()).map_err(limits::cannot_create)?;
            offset += length;
        }
        Ok(Self::new(filter))
    }

    fn save(this: &Packed<Self>, to: &mut Saver) {
        to.bytes(&this.shape());
        this.for_each_chunk(|_, chunk| to.bytes(chunk));
    }

    fn rewrite(this: &Packed<Self>, key: &Str, aof: &mut Aof) {
        aof.emit(APPLY, &store::shape_effect(key, store::NEW, &this.shape()));
        this.for_each_chunk(|offset, chunk| {
            if chunk.iter().any(|&byte| byte != 0) {
                aof.emit(APPLY, &store::bits_effect(key, offset, chunk));
            }
        });
    }

    fn digest(this: &Packed<Self>, digest: &mut Digest) {
        digest.bytes(&this.shape());
        this.for_each_chunk(|_, chunk| digest.bytes(chunk));
    }

    fn copy(this: &Packed<Self>, to: &Str) -> Option<Box<Packed<Self>>> {
        let copy = if is_limited(to.bytes()) { this.copy(&Limits) } else { this.copy(&Unlimited) };
        copy.map_err(limits::cause)
            .inspect_err(|cause| log_warning(&format!("cannot COPY a filter: {cause}")))
            .ok()
            .map(Self::new)
    }

    fn memory(&self) -> usize {
        Filter::memory(self) as usize - size_of::<Filter>()
    }

    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        self.movable().for_each(|piece| defrag.relocate_slice(piece));
        false
    }

    /// Pages to give back cost more than the few allocations that hold them.
    fn effort(&self) -> usize {
        1 + (self.bits_len() >> 16) as usize
    }

    /// Eviction goes on until it sees memory come back, so it must see this filter's at once.
    fn unlinked(&self, _db: i32, _key: &Str) {
        if host::Flags::of_server().over_maxmemory() {
            self.free_at_once();
        }
    }
}
