//! `SCANDUMP` and `LOADCHUNK`.

use std::ffi::CStr;

use super::errors::not_found;
use super::spec;
use crate::bloom::{Chunk, DumpError};
use crate::engine::filters::limits::{self, Limits};
use crate::engine::filters::{StoredFilter, store};
use crate::error::{Error, Result};
use crate::host::{Argv, Call};

const LOADCHUNK: &CStr = c"cache.bfloadchunk";

pub fn scandump(call: &mut Call, argv: Argv) -> Result {
    let (out, key) = (call.reply(), call.read(argv[1]));
    let filter = key.expect::<StoredFilter>()?.ok_or_else(not_found)?;
    let cursor = spec::integer(argv[2].bytes());
    let cursor = cursor.ok_or_else(|| Error::new("Second argument must be numeric"))?;
    let next = u64::try_from(cursor).ok().and_then(|cursor| filter.dump(cursor));
    let (cursor, chunk) = next.unwrap_or_default();
    out.array(2);
    out.int(cursor.cast_signed());
    out.bytes(&chunk);
    Ok(())
}

pub fn loadchunk(call: &mut Call, argv: Argv) -> Result {
    let cursor = spec::integer(argv[2].bytes());
    let cursor = cursor.ok_or_else(|| Error::new("ERR Second argument must be numeric"))?;
    let (name, replaying) = (argv[1], call.flags().replaying());
    let mut key = call.write(name);
    let filter = key.expect_mut::<StoredFilter>()?;
    if filter.is_none() && cursor != 1 && !replaying {
        return Err(not_found());
    }
    match (Chunk::parse(cursor.cast_unsigned(), argv[3].bytes()).map_err(refused)?, filter) {
        (Chunk::Header(_), Some(_)) => return Err(bad_data("the key already holds a filter")),
        (Chunk::Header(mut filter), None) => {
            filter.fits(&Limits).and_then(|()| filter.allocate()).map_err(limits::cannot_create)?;
            drop(key);
            store::create(call, name, filter);
        }
        (Chunk::Bits(bits), Some(filter)) => {
            let changed = filter.load(&bits).map_err(refused)?;
            drop(key);
            if changed {
                call.replicate_on_key(LOADCHUNK, name, &argv[2..]);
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

fn refused(error: DumpError) -> Error {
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
        DumpError::Refused(refusal) => return limits::cannot_create(refusal),
    })
}
