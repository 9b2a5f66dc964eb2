//! `CACHE.APPLY key kind ...`: the one internal command, which carries effects to replicas and
//! the AOF.

use crate::change::COARSE;
use crate::engine::cache::{self, invalidate, repeat};
use crate::engine::change::stored;
use crate::engine::recovery::distrust;
use crate::engine::{Engine, bloom, mark, queue, tag};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argument, Call, KeyName, Reply};
use crate::key::TAGS;

pub fn check_replaying(call: &impl Call, argv: &[impl Argument]) -> Result {
    if call.flags().replaying() {
        return Ok(());
    }
    let name = argv[0].bytes().to_ascii_uppercase();
    let name = name.escape_ascii();
    Err(Error::new(format!("ERR {name} is internal: only replication and the AOF may run it")))
}

pub fn apply(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    check_replaying(call, argv)?;
    let (key, kind, args) = (call.key(&argv[1]), argv[2].bytes(), &argv[3..]);
    // An entry's record and a filter's shape hold tokens, which a replica's MONITOR would show.
    match kind {
        cache::effect::KIND_1 | cache::effect::KIND_2 => call.redact(4),
        bloom::store::NEW | bloom::store::SHAPE | bloom::store::NEW_1 | bloom::store::SHAPE_1 => {
            call.redact(3)
        }
        _ => {}
    }
    match kind {
        cache::effect::KIND_1 | cache::effect::KIND_2 => {
            cache::arrival::apply(engine, call, key, args)
        }
        tag::invalidate::EFFECT => tag::invalidate::apply(engine, key.text, args),
        repeat::TAG_EFFECT => repeat::apply(engine, KeyName { db: TAGS, ..key }, args),
        repeat::EFFECT => repeat::apply(engine, key, args),
        queue::effects::KIND | queue::effects::DELETE_KIND => {
            queue::effects::apply(engine, call, key, kind, args)
        }
        bloom::store::NEW | bloom::store::NEW_1 => bloom::store::apply_new(engine, call, key, args),
        bloom::store::SHAPE | bloom::store::SHAPE_1 => {
            bloom::store::apply_shape(engine, call, key, args)
        }
        bloom::store::BITS => bloom::store::apply_bits(engine, call, key, args),
        bloom::doubt::EFFECT => bloom::doubt::apply(engine, args),
        stored::EFFECT => stored::apply(engine, key, args),
        stored::TAG_EFFECT => stored::apply(engine, KeyName { db: TAGS, ..key }, args),
        stored::COARSE_EFFECT => stored::apply(engine, KeyName { db: COARSE, ..key }, args),
        invalidate::HOLD_EFFECT => invalidate::apply_hold(engine, key, args),
        distrust::EFFECT => distrust::apply(engine, key.db, args),
        mark::EFFECT => mark::apply(engine, args),
        _ => Err(Error::new(format!(
            "ERR effect {} needs a newer release of the cache module",
            Quoted(kind)
        ))),
    }?;
    // A replica passes it on to its own AOF.
    call.replicate_verbatim();
    call.reply().simple(c"OK");
    Ok(())
}
