//! `SCANDUMP` and `LOADCHUNK`.

use std::ffi::CStr;

use super::errors::not_found;
use super::spec;
use crate::bloom::{Chunk, DumpError};
use crate::engine::Engine;
use crate::engine::bloom::limits::{self, Limits};
use crate::engine::bloom::{StoredFilter, store};
use crate::error::{Error, Result};
use crate::host::{Argument, Call, Key, KeyMut, Reply, Word};

const LOADCHUNK: &CStr = c"cache.bfloadchunk";

pub fn scandump(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (out, key) = (call.reply(), call.read(call.key(&argv[1])));
    let filter = key.expect::<StoredFilter>()?.ok_or_else(not_found)?;
    let cursor = spec::integer(argv[2].bytes());
    let cursor = cursor.ok_or_else(|| Error::new("Second argument must be numeric"))?;
    let next =
        u64::try_from(cursor).ok().and_then(|cursor| filter.current(&engine.filters).dump(cursor));
    let (cursor, chunk) = next.unwrap_or_default();
    out.array(2);
    out.int(cursor.cast_signed());
    out.bytes(&chunk);
    Ok(())
}

pub fn loadchunk(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let cursor = spec::integer(argv[2].bytes());
    let cursor = cursor.ok_or_else(|| Error::new("ERR Second argument must be numeric"))?;
    let (name, replaying) = (call.key(&argv[1]), call.flags().replaying());
    let refused = |error| refused(engine, error);
    let mut key = call.write(name);
    let filter = key.expect_mut::<StoredFilter>()?;
    if filter.is_none() && cursor != 1 && !replaying {
        return Err(not_found());
    }
    match (Chunk::parse(cursor.cast_unsigned(), argv[3].bytes()).map_err(refused)?, filter) {
        (Chunk::Header(_), Some(_)) => return Err(bad_data("the key already holds a filter")),
        (Chunk::Header(mut filter), None) => {
            filter
                .fits(&Limits(engine))
                .and_then(|()| filter.allocate())
                .map_err(|refusal| limits::cannot_create(engine, refusal))?;
            drop(key);
            store::create(engine, call, name, filter);
        }
        (Chunk::Bits(bits), Some(filter)) => {
            let changed = filter.load(&bits).map_err(refused)?;
            drop(key);
            if changed {
                call.replicate(
                    LOADCHUNK,
                    name,
                    &[Word::Str(argv[2].text()), Word::Str(argv[3].text())],
                );
                call.modified(name);
            }
        }
        (Chunk::Bits(_), None) if replaying => drop(key),
        (Chunk::Bits(_), None) => return Err(not_found()),
    }
    call.reply().simple(c"OK");
    Ok(())
}

fn bad_data(cause: &str) -> Error {
    Error::new(format!("ERR received bad data: {cause}"))
}

fn refused(engine: &Engine, error: DumpError) -> Error {
    bad_data(match error {
        DumpError::Damaged => "the chunk is damaged, or not from CACHE.BFSCANDUMP",
        DumpError::FromRedisBloom => {
            "this is a RedisBloom dump, whose hashing differs; add the items again instead"
        }
        DumpError::NewerVersion => "the dump is from a newer release of the cache module",
        DumpError::WrongCursor => {
            "the cursor is not the one that SCANDUMP returned with this chunk"
        }
        DumpError::OtherFilter => {
            "the chunk is from another filter, or the source was replaced during the dump"
        }
        DumpError::OutOfOrder => "an earlier chunk is missing; load them in order",
        DumpError::Refused(refusal) => return limits::cannot_create(engine, refusal),
    })
}
