//! The filter as a native type of the server's. In an RDB it is a string with its shape, and then
//! strings that together are its bits.

use std::ffi::CStr;

use super::limits::{self, Limits};
use super::store;
use crate::bloom::{Budget, Filter, Refusal};
use crate::engine::effects::APPLY;
use crate::error::{Error, Result};
use crate::host::{self, Aof, Defrag, Digest, Loader, Native, Packed, Saver, Str, log_warning};

/// [`Limits`], for callbacks that are not told who is asking.
struct LimitsUnlessReplaying;

impl Budget for LimitsUnlessReplaying {
    fn allow(&self, more: u64, total: u64) -> std::result::Result<(), Refusal> {
        let flags = host::Flags::of_server();
        if flags.replica() || flags.replaying() { Ok(()) } else { Limits.allow(more, total) }
    }
}

impl Native for Filter {
    const NAME: &'static CStr = c"cache-blm";
    const VERSION: i32 = 1;

    /// Memory is taken as the bits arrive, never on the word of the shape.
    fn load(from: &mut Loader, _version: i32) -> Result<Box<Packed<Self>>> {
        let mut filter =
            Self::from_shape(from.bytes()?.bytes()).map_err(|_| Error::damaged("filter"))?;
        filter.fits(&LimitsUnlessReplaying).map_err(limits::cannot_create)?;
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
        Ok(Packed::new(filter))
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

    fn copy(this: &Packed<Self>) -> Option<Box<Packed<Self>>> {
        let copy = Filter::copy(this, &LimitsUnlessReplaying).map_err(limits::cause);
        copy.inspect_err(|cause| log_warning(&format!("cannot COPY a filter: {cause}")))
            .ok()
            .map(Packed::new)
    }

    fn memory(&self) -> usize {
        Filter::memory(self) as usize - size_of::<Self>()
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
            self.free_in_place();
        }
    }
}
