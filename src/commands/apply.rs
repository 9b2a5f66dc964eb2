//! `CACHE.APPLY key kind ...`: the one internal command, which carries effects to replicas and
//! the AOF. Each kind is a stored format and ends in its version; old kinds must stay readable.

use std::ffi::CStr;

use super::{bloom, repeats, store, write_behind};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argv, Ctx};

pub const COMMAND: &CStr = c"cache.apply";

pub fn apply(ctx: &mut Ctx, argv: Argv) -> Result {
    if !ctx.flags().replaying() {
        return Err(Error::new(
            "ERR CACHE.APPLY is internal: only replication and the AOF may run it",
        ));
    }
    let (key, args) = (argv[1], &argv[3..]);
    match argv[2].bytes() {
        store::EFFECT => store::apply(ctx, key, args),
        repeats::EFFECT => repeats::apply(ctx, key, args),
        write_behind::EFFECT => write_behind::apply(ctx, key, args),
        bloom::store::NEW => bloom::store::apply_new(ctx, key, args),
        bloom::store::SHAPE => bloom::store::apply_shape(ctx, key, args),
        bloom::store::BITS => bloom::store::apply_bits(ctx, key, args),
        kind => Err(Error::new(format!(
            "ERR effect {} needs a newer release of the cache module",
            Quoted(kind)
        ))),
    }?;
    // A replica passes it on to its own AOF.
    ctx.replicate_verbatim();
    ctx.reply().simple(c"OK");
    Ok(())
}
