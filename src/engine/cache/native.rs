//! The entry as a native type of the server's. In an RDB it is its record and then its value.
//!
//! Every copy is made of the state as it reads, so an invalidated tag holds in it, swept or not.

use std::ffi::CStr;

use super::arrival::{self, Route};
use super::effect::{KeyspaceEvent, effect};
use super::{invalidate, repeat, store};
use crate::cache::record::{self, Tagged};
use crate::cache::{Content, Entry, Relocate, State};
use crate::engine::effects::APPLY;
use crate::engine::recovery::distrust;
use crate::engine::tag::index;
use crate::engine::{Engine, change, commands_seen, load, wait};
use crate::error::Result;
use crate::host::redis::Defrag;
use crate::host::{KeyName, Loader, Native, Packed, Saver, Word};
use crate::stamp::Stamp;
use crate::time::NEVER;
use crate::words::Record;

fn parts<'a>(engine: &Engine, this: &'a Packed<Entry>) -> (State, Option<Tagged<'a>>, &'a [u8]) {
    let state = this.state();
    let tagged =
        this.tags().map(|tags| index::tagged(engine, tags, state.content != Content::Nothing));
    let is_value = matches!(state.content, Content::Value { .. });
    (state, tagged, if is_value { this.tail() } else { &[] })
}

/// The record and the value.
fn copy_of<'a>(engine: &Engine, this: &'a Packed<Entry>) -> (Record, &'a [u8]) {
    let (state, tagged, value) = parts(engine, this);
    (record::encode(&state, tagged.as_ref()), value)
}

impl Native<Engine> for Entry {
    const NAME: &'static CStr = c"cache-ent";
    /// Version 1 had only records of version 1, and no repeats of tags. Version 3 adds open changes
    /// and distrusted names.
    const VERSION: i32 = 3;
    const HAS_AUX: bool = true;

    fn load(
        engine: &Engine,
        from: &mut impl Loader,
        key: Option<KeyName>,
        _: i32,
    ) -> Result<Box<Packed<Self>>> {
        let (record, value) = (from.bytes()?, from.bytes()?);
        let (mut record, value) = (arrival::decode(record.as_ref())?, value.as_ref());
        // Its tokens may have been voided since.
        record.state.round.take_if(|_| engine.recovery.loads_old_snapshot());
        store::check_size(value)?;
        let route = Route { out_of_order: true, is_copy: true };
        let entry = arrival::entry(engine, record, None, route, key);
        if let Some((tags, key)) = entry.tags().zip(key) {
            index::add_key(engine, tags, key);
            // A replica judges a `RESTORE` by its own history, and may come to another verdict.
            let flags = engine.host.flags();
            if !flags.loading() && !flags.replica() {
                index::add_arrival(engine, key);
            }
        }
        key.inspect(|&key| commands_seen::entry_added(engine, key));
        let value = if entry.has_value() { value } else { &[] };
        Ok(Packed::with_tail(entry, value))
    }

    fn save(engine: &Engine, this: &Packed<Self>, to: &mut impl Saver) {
        let (record, value) = copy_of(engine, this);
        to.bytes(&record);
        to.bytes(value);
    }

    fn rewrite(engine: &Engine, this: &Packed<Self>, emit: &mut dyn FnMut(&CStr, &[Word])) {
        let (record, value) = copy_of(engine, this);
        emit(APPLY, &effect(KeyspaceEvent::Set, &record, NEVER, Some(Word::Bytes(value))));
    }

    fn digest(engine: &Engine, this: &Packed<Self>, add: &mut dyn FnMut(&[u8])) {
        // What a copy may change is left out: its time, and the tags of content that has gone.
        let (state, tagged, value) = parts(engine, this);
        let tagged = tagged.filter(|_| state.content != Content::Nothing);
        let tagged = tagged.map(|tagged| Tagged { as_of: Stamp::default(), ..tagged });
        add(&record::encode(&state, tagged.as_ref()));
        add(value);
    }

    fn copy(engine: &Engine, this: &Packed<Self>, to: KeyName) -> Option<Box<Packed<Self>>> {
        let copy = Packed::with_tail(Self::clone(this), this.tail());
        if let Some(tags) = copy.tags() {
            index::add_key(engine, tags, to);
        }
        // The sweep may have passed this name already.
        if copy.awaits_sweep() {
            index::add_arrival(engine, to);
        }
        commands_seen::entry_added(engine, to);
        Some(copy)
    }

    fn memory(&self, name_len: usize) -> usize {
        Entry::memory(self, name_len)
    }

    fn defrag(&mut self, defrag: &mut Defrag) -> bool {
        self.relocate(defrag);
        false
    }

    fn unlinked(&self, engine: &Engine, key: KeyName) {
        if let Some(tags) = self.tags() {
            index::remove_key(engine, tags, key);
        }
        commands_seen::entry_removed(engine, key);
        self.floor().inspect(|&floor| invalidate::floor_removed(engine, key, floor));
        load::lock_removed(engine, key, self.round());
        wait::wake(engine, key);
    }

    /// The repeats, the open changes and the distrusted names, or nothing at all if there are none.
    fn save_aux(engine: &Engine, to: &mut impl Saver) {
        let repeats = engine.repeats.with(|repeats| repeats.schedule.keys());
        let changes = engine.changes.with(|changes| changes.open.len());
        if repeats + changes + engine.recovery.distrusted() > 0 {
            repeat::save(engine, to);
            change::stored::save(engine, to);
            distrust::save(engine, to);
        }
    }

    fn load_aux(engine: &Engine, from: &mut impl Loader, version: i32) -> Result {
        repeat::load(engine, from)?;
        if version >= 3 {
            change::stored::load(engine, from)?;
            distrust::load(engine, from)?;
        }
        Ok(())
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
