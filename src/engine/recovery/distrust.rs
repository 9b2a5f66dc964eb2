//! The values that came from a snapshot older than a crash. They stay, as a string may be a session,
//! but are not served as cached rows until they are written again.
//!
//! An RDB holds the hashes of their names from Redis 7.2. For 7.0, and for an AOF with no preamble,
//! they also follow each snapshot as effects:
//!
//! ```text
//! CACHE.APPLY "" distrust.1 hashes        XXH3-64, little-endian
//! ```

use xxhash_rust::xxh3::xxh3_64;

use crate::cache::Entry;
use crate::engine::Engine;
use crate::engine::effects::{APPLY, replicas_are_behind};
use crate::engine::timer::{PAUSE_RETRY, WriteAccess};
use crate::error::{Error, Result};
use crate::host::{Argument, Context, Key, KeyEvents, KeyName, Kind, Loader, Saver, Source, Word};
use crate::names::Names;
use crate::time::{Millis, NEVER};

pub const EFFECT: &[u8] = b"distrust.1";

#[inline(always)]
pub fn applies_to(engine: &Engine, name: KeyName) -> bool {
    #[cold]
    fn contains(engine: &Engine, db: i32, name: &[u8]) -> bool {
        engine.recovery.distrusted.with(|names| names.contains(db, xxh3_64(name)))
    }
    engine.recovery.distrusts.get() && contains(engine, name.db, name.bytes())
}

pub fn update(engine: &Engine, change: impl FnOnce(&mut Names)) {
    engine.recovery.distrusted.with(|names| {
        change(names);
        engine.recovery.distrusts.set(!names.is_empty());
    });
}

/// After its databases have changed, which upsets the order in which it is being sent.
pub fn rearrange(engine: &Engine, change: impl FnOnce(&mut Names)) {
    update(engine, change);
    engine.recovery.resent.update(|resent| resent.and(Some(0)));
}

pub fn on_key_event(engine: &Engine, ctx: &mut impl Context, event: &[u8], name: KeyName) {
    let recovery = &engine.recovery;
    if !recovery.distrusts.get()
        && !recovery.loads_old_snapshot.get()
        && !recovery.moves_distrusted.get()
    {
        return;
    }
    let hash = xxh3_64(name.bytes());
    let is_distrusted = match event {
        b"loaded" if recovery.loads_old_snapshot.get() => {
            let key = ctx.write_untouched(name);
            key.kind() == Kind::String || key.native::<Entry>().is_some()
        }
        b"rename_from" | b"move_from" => {
            recovery.moves_distrusted.set(applies_to(engine, name));
            false
        }
        b"rename_to" | b"move_to" => recovery.moves_distrusted.take(),
        // The event does not name the source.
        b"copy_to" => true,
        b"set" | b"cache.set" | b"restore" | b"del" | b"expired" | b"evicted" => false,
        _ => return,
    };
    let parts = || recovery.distrusted.with(|names| names.part_count());
    let before = parts();
    update(engine, |names| match is_distrusted {
        true => names.insert_once(name.db, hash),
        false => _ = names.remove(name.db, hash),
    });
    if parts() != before {
        rearrange(engine, |_| ());
    }
}

/// A value may be about to get another name, in its own database or in `db`.
pub fn spread(engine: &Engine, from: &[u8], to: &[u8], db: Option<i32>) {
    let holders = engine.recovery.distrusted.with(|names| names.holders(xxh3_64(from)));
    for db in
        holders.into_iter().map(|own| db.unwrap_or(own)).filter(|&db| engine.host.has_database(db))
    {
        rearrange(engine, |names| names.insert_once(db, xxh3_64(to)));
    }
}

pub fn apply(engine: &Engine, db: i32, args: &[impl Argument]) -> Result {
    let [hashes] = args else { return Err(Error::damaged("names")) };
    add(engine, db, hashes.bytes())
}

fn add(engine: &Engine, db: i32, hashes: &[u8]) -> Result {
    let (hashes, []) = hashes.as_chunks() else { return Err(Error::damaged("names")) };
    if !engine.settings.trust_snapshots.get() && !hashes.is_empty() {
        engine.host.watch_keys(KeyEvents::Writes);
        let insert = |names: &mut Names| {
            hashes.iter().for_each(|&it| names.insert_once(db, u64::from_le_bytes(it)))
        };
        match engine.recovery.source.get() {
            Some(Source::Primary) => engine.recovery.incoming.with(insert),
            _ => update(engine, insert),
        }
    }
    Ok(())
}

/// For a value that has been sent again unchanged, which a replica takes for a new write.
pub fn restate(engine: &Engine, ctx: &mut impl Context, name: KeyName) {
    if applies_to(engine, name) {
        let hash = xxh3_64(name.bytes()).to_le_bytes();
        ctx.replicate(APPLY, name, &[Word::Bytes(EFFECT), Word::Bytes(&hash)]);
    }
}

/// A part's database and hashes.
fn part(engine: &Engine, index: usize) -> Option<(i32, Vec<u8>)> {
    engine.recovery.distrusted.with(|names| {
        let (db, hashes) = names.parts().nth(index)?;
        Some((db, hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect()))
    })
}

pub fn send_again(engine: &Engine) {
    engine.recovery.resent.set(engine.recovery.distrusts.get().then_some(0));
}

/// The timer's job. Returns when it is next needed.
pub fn resend(engine: &Engine, ctx: &mut impl Context, access: WriteAccess, now: Millis) -> Millis {
    let Some(index) = engine.recovery.resent.get().filter(|_| access != WriteAccess::Replica)
    else {
        return NEVER;
    };
    if access == WriteAccess::Paused || index > 0 && replicas_are_behind(&*engine.host) {
        return now + PAUSE_RETRY;
    }
    let part = part(engine, index);
    engine.recovery.resent.set(part.as_ref().map(|_| index + 1));
    if let Some((db, hashes)) =
        part.filter(|(db, it)| !it.is_empty() && engine.host.has_database(*db))
    {
        ctx.replicate(APPLY, KeyName::new(db, b""), &[Word::Bytes(EFFECT), Word::Bytes(&hashes)]);
    }
    now
}

/// The number of parts, then each one's database and hashes.
pub fn save(engine: &Engine, to: &mut impl Saver) {
    to.number(engine.recovery.distrusted.with(|names| names.part_count()) as u64);
    for (db, hashes) in (0..).map_while(|index| part(engine, index)) {
        to.number(db as u64);
        to.bytes(&hashes);
    }
}

pub fn load(engine: &Engine, from: &mut impl Loader) -> Result {
    (0..from.number()?).try_for_each(|_| add(engine, from.number()? as i32, from.bytes()?.as_ref()))
}
