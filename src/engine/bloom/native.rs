//! The filter as a native type of the server's. In an RDB it is a string with its shape, and then
//! strings that together are its bits.

use std::ffi::CStr;

use super::limits::{self, Limits};
use super::store;
use super::stored::StoredFilter;
use crate::bloom::{Filter, Unlimited};
use crate::engine::Engine;
use crate::engine::effects::APPLY;
use crate::error::{Error, Result};
use crate::host::redis::Defrag;
use crate::host::{KeyName, Loader, Native, Packed, Saver, Word};

/// Whether the filter for this key is a client's request. The callbacks are not told who is asking.
///
/// Redis completes an atomic migration even if a `RESTORE` or `COPY` in it fails, so refusing one
/// would lose the filter. Valkey abandons the migration instead.
fn is_limited(engine: &Engine, key: KeyName) -> bool {
    let flags = engine.host.flags();
    !(flags.replica() || flags.replaying() || engine.host.arrives_by_slot_import(key.bytes()))
}

impl Native<Engine> for StoredFilter {
    const NAME: &'static CStr = c"cache-blm";
    /// As that of its shape.
    const VERSION: i32 = 2;

    /// Memory is taken as the bits arrive, never on the word of the shape.
    fn load(
        engine: &Engine,
        from: &mut impl Loader,
        key: Option<KeyName>,
        _: i32,
    ) -> Result<Box<Packed<Self>>> {
        let cannot_create = |refusal| limits::cannot_create(engine, refusal);
        let mut filter =
            Filter::from_shape(from.bytes()?.as_ref()).map_err(|_| Error::damaged("filter"))?;
        if key.is_none_or(|key| is_limited(engine, key)) {
            filter.fits(&Limits(engine)).map_err(cannot_create)?;
        }
        let (mut offset, end) = (0, filter.bits_len());
        while offset < end {
            let chunk = from.bytes()?;
            let length = chunk.as_ref().len() as u64;
            if !(1..=end - offset).contains(&length) {
                return Err(Error::damaged("filter"));
            }
            filter.merge(offset, chunk.as_ref()).map_err(cannot_create)?;
            offset += length;
        }
        Ok(Self::new(&engine.filters, filter))
    }

    fn save(engine: &Engine, this: &Packed<Self>, to: &mut impl Saver) {
        to.bytes(&this.current(&engine.filters).shape());
        this.for_each_chunk(|_, chunk| to.bytes(chunk));
    }

    fn rewrite(engine: &Engine, this: &Packed<Self>, emit: &mut dyn FnMut(&CStr, &[Word])) {
        emit(
            APPLY,
            &[Word::Bytes(store::NEW), Word::Bytes(&this.current(&engine.filters).shape())],
        );
        this.for_each_chunk(|offset, chunk| {
            if chunk.iter().any(|&byte| byte != 0) {
                emit(
                    APPLY,
                    &[
                        Word::Bytes(store::BITS),
                        Word::Int(offset.cast_signed()),
                        Word::Bytes(chunk),
                    ],
                );
            }
        });
    }

    fn digest(engine: &Engine, this: &Packed<Self>, add: &mut dyn FnMut(&[u8])) {
        add(&this.current(&engine.filters).shape());
        this.for_each_chunk(|_, chunk| add(chunk));
    }

    fn copy(engine: &Engine, this: &Packed<Self>, to: KeyName) -> Option<Box<Packed<Self>>> {
        let this = this.current(&engine.filters);
        let copy =
            if is_limited(engine, to) { this.copy(&Limits(engine)) } else { this.copy(&Unlimited) };
        copy.map_err(|refusal| limits::cause(engine, refusal))
            .inspect_err(|cause| engine.host.log_warning(&format!("cannot COPY a filter: {cause}")))
            .ok()
            .map(|copy| Self::new(&engine.filters, copy))
    }

    fn memory(&self, _name_len: usize) -> usize {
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
    fn unlinked(&self, engine: &Engine, _key: KeyName) {
        if engine.host.flags().over_maxmemory() {
            self.free_at_once();
        }
    }
}
