//! Open changes in the replication stream, the AOF and the RDB:
//!
//! ```text
//! CACHE.APPLY key  change.1        record
//! CACHE.APPLY tag  tag-change.1    record
//! CACHE.APPLY name coarse-change.1 record
//! ```

use crate::change::{COARSE, Change, ChangeId};
use crate::engine::Engine;
use crate::engine::effects::{APPLY, replicas_are_behind};
use crate::engine::timer::PAUSE_RETRY;
use crate::error::{Error, Result};
use crate::host::redis::Constant;
use crate::host::{Argument, Context, KeyName, Loader, Saver, Word};
use crate::key::{DbKey, TAGS};
use crate::time::{Millis, NEVER};

pub const EFFECT: &[u8] = b"change.1";
pub const TAG_EFFECT: &[u8] = b"tag-change.1";
pub const COARSE_EFFECT: &[u8] = b"coarse-change.1";

pub(super) fn replicate(ctx: &mut impl Context, name: KeyName, record: &[u8]) {
    static KINDS: [Constant; 3] =
        [Constant::new(EFFECT), Constant::new(TAG_EFFECT), Constant::new(COARSE_EFFECT)];
    let kind = &KINDS[usize::from(name.db <= TAGS) + usize::from(name.db == COARSE)];
    let name = KeyName { db: name.db.max(0), ..name };
    ctx.replicate(APPLY, name, &[Word::Constant(kind), Word::Bytes(record)]);
}

pub(super) fn remove(engine: &Engine, name: KeyName, id: ChangeId) -> Option<Change> {
    engine.changes.with(|changes| {
        if let (COARSE, Ok(coarse)) = (name.db, name.bytes().try_into()) {
            changes.coarse_closed.insert(coarse, engine.moment());
        }
        changes.open.close(&engine.filed(name), id)
    })
}

pub fn apply(engine: &Engine, name: KeyName, args: &[impl Argument]) -> Result {
    let [record] = args else { return Err(Error::damaged("change")) };
    match record.bytes().try_into() {
        Ok(id) => _ = remove(engine, name, ChangeId(u64::from_le_bytes(id))),
        Err(_) => restore(engine, name, record.bytes())?,
    }
    Ok(())
}

fn restore(engine: &Engine, name: KeyName, record: &[u8]) -> Result {
    let change = Change::decode(record).ok_or_else(|| Error::damaged("change"))?;
    engine.changes.with(|changes| changes.open.open(engine.filed(name), change));
    if !engine.host.flags().replica() {
        engine.host.run_timer_by(change.closes_at);
    }
    Ok(())
}

/// A snapshot for a replica or for an AOF may leave them out, so they follow it as effects.
pub fn send_again(engine: &Engine) {
    engine.changes.with(|changes| changes.resent_to = (!changes.open.is_empty()).then_some(None));
}

/// Returns when it is next needed.
pub(super) fn resend(engine: &Engine, ctx: &mut impl Context, now: Millis) -> Millis {
    const BUDGET: usize = 512;
    let Some(cursor) = engine.changes.with(|it| it.resent_to.clone()) else { return NEVER };
    if replicas_are_behind(&*engine.host) {
        return now + PAUSE_RETRY;
    }
    let mut batch: Vec<(DbKey, Change)> = Vec::new();
    engine.changes.with(|changes| {
        for (key, open) in changes.open.after(cursor.as_ref()) {
            batch.extend(open.iter().map(|change| (key.clone(), *change)));
            if batch.len() >= BUDGET {
                break;
            }
        }
        changes.resent_to = batch.last().map(|(key, _)| Some(key.clone()));
    });
    for (key, change) in &batch {
        engine.present(key).inspect(|&name| replicate(ctx, name, &change.encode()));
    }
    now
}

/// Their number, then each one's database, name and record.
pub fn save(engine: &Engine, to: &mut impl Saver) {
    engine.changes.with(|changes| {
        to.number(changes.open.len() as u64);
        for (key, open) in changes.open.after(None) {
            for change in open {
                to.number(engine.databases.with(|all| all.number(key.db)) as u64);
                to.bytes(&key.name);
                to.bytes(&change.encode());
            }
        }
    });
}

pub fn load(engine: &Engine, from: &mut impl Loader) -> Result {
    for _ in 0..from.number()? {
        let db = i32::try_from(from.number()?.cast_signed()).ok().filter(|&db| db >= COARSE);
        let db = db.ok_or_else(|| Error::damaged("change"))?;
        let (name, record) = (from.bytes()?, from.bytes()?);
        restore(engine, KeyName::new(db, name.as_ref()), record.as_ref())?;
    }
    Ok(())
}
