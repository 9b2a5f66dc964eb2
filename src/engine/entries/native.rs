//! The entry as a native type of the server's.

use std::ffi::CStr;

use super::store::{self, KeyspaceEvent};
use crate::cache::{Entry, record};
use crate::engine::effects::APPLY;
use crate::engine::{loads, repeats, waiters};
use crate::error::{Error, Result};
use crate::host::{
    Aof, AuxData, Defrag, Digest, Loader, Native, Packed, Saver, Str, Word, allocated_size,
};
use crate::time::NEVER;

impl Native for Entry {
    const NAME: &'static CStr = c"cache-ent";
    const VERSION: i32 = 2;
    const AUX: Option<AuxData> = Some(repeats::IN_RDB);

    fn load(from: &mut Loader, _version: i32) -> Result<Box<Packed<Self>>> {
        let (record, value) = (from.bytes()?, from.bytes()?);
        let entry =
            Self::from(&record::decode(record.bytes()).ok_or_else(|| Error::damaged("entry"))?);
        store::check_size(value.bytes())?;
        Ok(Packed::with_tail(entry, value.bytes()))
    }

    fn save(this: &Packed<Self>, to: &mut Saver) {
        to.bytes(&record::encode(&this.state()));
        to.bytes(this.tail());
    }

    fn rewrite(this: &Packed<Self>, key: &Str, aof: &mut Aof) {
        let record = record::encode(&this.state());
        let value = Some(Word::Bytes(this.tail()));
        aof.emit(APPLY, &store::effect(key, KeyspaceEvent::Set, &record, NEVER, value));
    }

    fn digest(this: &Packed<Self>, digest: &mut Digest) {
        digest.bytes(&record::encode(&this.state()));
        digest.bytes(this.tail());
    }

    fn copy(this: &Packed<Self>) -> Option<Box<Packed<Self>>> {
        Some(Packed::with_tail(Self::clone(this), this.tail()))
    }

    fn memory(&self) -> usize {
        self.loading.as_ref().map_or(0, allocated_size)
    }

    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        if let Some(loading) = &mut self.loading {
            defrag.relocate(loading);
        }
        false
    }

    fn unlinked(&self, db: i32, key: &Str) {
        loads::lock_removed(self.round());
        waiters::wake(db, key);
    }
}
