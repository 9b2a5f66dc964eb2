//! What the engine needs to know of the server's own commands, before they run.
//!
//! The history of changes needs `DEL` even of a missing key, and the arrival of a slot.
//! `cache.plain-get` turns `GET` into `CACHE.VALUE` if its name may be an entry's.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::change::fence;
use super::recovery::distrust;
use super::state::Engine;
use crate::cache::Entry;
use crate::host::{Context, Incoming, Key, KeyEvents, KeyName};

#[inline(always)]
fn hash(engine: &Engine, name: &[u8]) -> u64 {
    xxh3_64_with_seed(name, engine.seed)
}

#[inline]
pub fn entry_added(engine: &Engine, name: KeyName) {
    engine.entries.with(|names| names.insert(name.db, hash(engine, name.bytes())));
}

#[inline]
pub fn entry_removed(engine: &Engine, name: KeyName) {
    engine.entries.with(|names| names.remove(name.db, hash(engine, name.bytes())));
}

pub fn watch_if_needed(engine: &Engine) {
    let has_history = engine.changes.with(|changes| changes.history.is_kept());
    let is_needed = has_history || engine.settings.plain_get.get() || !engine.host.reports_moves();
    engine.host.watch_commands(is_needed);
    // `cache.plain-get` may be turned on after a `RENAME` that no filter has seen.
    if !is_needed {
        engine.host.watch_keys(KeyEvents::Moves);
    }
}

/// Every command of the server's comes through here, and the module's own have longer names.
#[inline(always)]
pub fn is_of_interest(name: &[u8]) -> bool {
    name.len() <= "RENAMENX".len()
}

#[inline(always)]
fn may_be_entry(engine: &Engine, key: &[u8]) -> bool {
    engine.entries.with(|names| !names.is_empty() && names.contains_anywhere(hash(engine, key)))
        || engine
            .moved_entries
            .with(|moved| !moved.is_empty() && moved.get(hash(engine, key)) == [true; 2])
}

pub fn see(engine: &Engine, name: &[u8], command: &mut impl Incoming) {
    let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    if !is("GET") {
        return see_other(engine, name, command);
    }
    if command.arg(1).is_some_and(|key| may_be_entry(engine, key))
        && engine.settings.plain_get.get()
        && command.arg(2).is_none()
    {
        command.rename(b"CACHE.VALUE");
    }
}

#[inline(never)]
fn see_other(engine: &Engine, name: &[u8], command: &impl Incoming) {
    let is = |word: &[u8], known: &str| word.eq_ignore_ascii_case(known.as_bytes());
    let moves_slots =
        |word| ["SETSLOT", "ADDSLOTS", "ADDSLOTSRANGE", "SYNCSLOTS"].iter().any(|it| is(word, it));
    if is(name, "DEL") || is(name, "UNLINK") {
        if engine.changes.with(|changes| changes.history.is_kept()) {
            let keys = (1..).map_while(|position| command.arg(position));
            keys.for_each(|key| fence::note(engine, KeyName::new(0, key), 0));
        }
    } else if is(name, "ASKING") || is(name, "CLUSTER") && command.arg(1).is_some_and(moves_slots) {
        if engine.host.flags().cluster() {
            fence::note_all(engine);
        }
    } else if is(name, "RENAME") || is(name, "RENAMENX") || is(name, "MOVE") {
        engine.host.watch_keys(KeyEvents::Moves);
        guess_move(engine, command, is(name, "MOVE"));
    } else if is(name, "COPY") {
        guess_move(engine, command, false);
    }
}

/// With no events to go by, the command is taken to succeed, in whichever database has its source.
fn guess_move(engine: &Engine, command: &impl Incoming, is_move: bool) -> Option<()> {
    let (from, to) = (command.arg(1)?, command.arg(if is_move { 1 } else { 2 })?);
    if engine.host.reports_moves() {
        return None;
    }
    if may_be_entry(engine, from) {
        engine.moved_entries.with(|moved| moved.update(hash(engine, to), |_| true));
    }
    let mut options = (3..).map_while(|position| command.arg(position));
    let db = if is_move {
        command.arg(2)
    } else {
        options.find(|it| it.eq_ignore_ascii_case(b"DB")).and(options.next())
    };
    distrust::spread(engine, from, to, db.and_then(|db| str::from_utf8(db).ok()?.parse().ok()));
    Some(())
}

/// An entry is told when it leaves a key, but not when `RENAME` or `MOVE` brings it to another.
pub fn key_arrived(engine: &Engine, ctx: &mut impl Context, name: KeyName) {
    if ctx.write_untouched(name).native::<Entry>().is_some() {
        entry_added(engine, name);
    }
}
