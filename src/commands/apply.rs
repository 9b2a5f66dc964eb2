//! `CACHE.APPLY key kind ...`: the one internal command, which carries effects to replicas and
//! the AOF.

use crate::engine::{entries, filters, queues, repeats, tags};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argv, Call};

pub fn check_replaying(call: &Call, argv: Argv) -> Result {
    if call.flags().replaying() {
        return Ok(());
    }
    let name = argv[0].bytes().to_ascii_uppercase();
    let name = name.escape_ascii();
    Err(Error::new(format!("ERR {name} is internal: only replication and the AOF may run it")))
}

pub fn apply(call: &mut Call, argv: Argv) -> Result {
    check_replaying(call, argv)?;
    let (key, kind, args) = (argv[1], argv[2].bytes(), &argv[3..]);
    // An entry's record and a filter's shape hold tokens, which a replica's MONITOR would show.
    match kind {
        entries::effect::KIND_1 | entries::effect::KIND_2 => call.redact(4),
        filters::store::NEW | filters::store::SHAPE => call.redact(3),
        _ => {}
    }
    match kind {
        entries::effect::KIND_1 | entries::effect::KIND_2 => {
            entries::arrival::apply(call, key, args)
        }
        tags::invalidate::EFFECT => tags::invalidate::apply(key, args),
        repeats::TAG_EFFECT => repeats::apply_for_tag(key, args),
        repeats::EFFECT => repeats::apply(call, key, args),
        queues::effects::KIND | queues::effects::DELETE_KIND => {
            queues::effects::apply(call, key, kind, args)
        }
        filters::store::NEW => filters::store::apply_new(call, key, args),
        filters::store::SHAPE => filters::store::apply_shape(call, key, args),
        filters::store::BITS => filters::store::apply_bits(call, key, args),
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
