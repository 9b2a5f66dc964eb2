//! The entry as a native type of the server's. In an RDB it is its record and then its value.
//!
//! Every copy is made of the state as it reads, so an invalidated tag holds in it, swept or not.

use std::ffi::CStr;

use super::arrival::{self, Route};
use super::effect::{KeyspaceEvent, effect};
use super::store;
use crate::cache::record::{self, Tagged};
use crate::cache::{Content, Entry, Relocate, State};
use crate::engine::effects::APPLY;
use crate::engine::tags::index;
use crate::engine::{loads, repeats, waiters};
use crate::error::Result;
use crate::host::{Aof, AuxData, Defrag, Digest, Loader, Native, Packed, Saver, Str, Word};
use crate::tag::Stamp;
use crate::time::NEVER;
use crate::words::Record;

fn parts(this: &Packed<Entry>) -> (State, Option<Tagged<'_>>, &[u8]) {
    let state = this.state();
    let tagged = this.tags().map(|tags| index::tagged(tags, state.content != Content::Nothing));
    let is_value = matches!(state.content, Content::Value { .. });
    (state, tagged, if is_value { this.tail() } else { &[] })
}

/// The record and the value.
fn copy_of(this: &Packed<Entry>) -> (Record, &[u8]) {
    let (state, tagged, value) = parts(this);
    (record::encode(&state, tagged.as_ref()), value)
}

impl Native for Entry {
    const NAME: &'static CStr = c"cache-ent";
    /// Version 1 had only records of version 1, and no repeats of tags.
    const VERSION: i32 = 2;
    const AUX: Option<AuxData> = Some(repeats::IN_RDB);

    fn load(from: &mut Loader, _version: i32) -> Result<Box<Packed<Self>>> {
        let (record, value) = (from.bytes()?, from.bytes()?);
        let record = arrival::decode(&record)?;
        store::check_size(value.bytes())?;
        let key = from.destination();
        let entry = arrival::entry(record, None, Route { out_of_order: true, is_copy: true }, key);
        if let Some((tags, (db, name))) = entry.tags().zip(key) {
            index::add_key(tags, db, name);
        }
        let value = if entry.has_value() { value.bytes() } else { &[] };
        Ok(Packed::with_tail(entry, value))
    }

    fn save(this: &Packed<Self>, to: &mut Saver) {
        let (record, value) = copy_of(this);
        to.bytes(&record);
        to.bytes(value);
    }

    fn rewrite(this: &Packed<Self>, key: &Str, aof: &mut Aof) {
        let (record, value) = copy_of(this);
        aof.emit(APPLY, &effect(key, KeyspaceEvent::Set, &record, NEVER, Some(Word::Bytes(value))));
    }

    fn digest(this: &Packed<Self>, digest: &mut Digest) {
        // What a copy may change is left out: its time, and the tags of content that has gone.
        let (state, tagged, value) = parts(this);
        let tagged = tagged.filter(|_| state.content != Content::Nothing);
        let tagged = tagged.map(|tagged| Tagged { as_of: Stamp::default(), ..tagged });
        digest.bytes(&record::encode(&state, tagged.as_ref()));
        digest.bytes(value);
    }

    fn copy(this: &Packed<Self>, _to: &Str) -> Option<Box<Packed<Self>>> {
        Some(Packed::with_tail(Self::clone(this), this.tail()))
    }

    fn copied_to(&self, db: i32, key: &Str) {
        if let Some(tags) = self.tags() {
            index::add_key(tags, db, key.bytes());
        }
        // The sweep may have passed this name already.
        if self.awaits_sweep() {
            index::add_invalid_arrival(db, key.bytes());
        }
    }

    fn memory(&self) -> usize {
        Entry::memory(self)
    }

    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        self.relocate(defrag);
        false
    }

    fn unlinked(&self, db: i32, key: &Str) {
        if let Some(tags) = self.tags() {
            index::remove_key(tags, db, key.bytes());
        }
        loads::lock_removed(key, self.round());
        waiters::wake(db, key);
    }
}

impl Relocate for Defrag {
    fn one<T>(&mut self, boxed: &mut Box<T>) {
        self.relocate(boxed);
    }

    fn slice<T>(&mut self, boxed: &mut Box<[T]>) {
        self.relocate_slice(boxed);
    }
}
