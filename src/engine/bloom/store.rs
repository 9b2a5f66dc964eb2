//! Changes of shape, and the filter's effects:
//!
//! ```text
//! CACHE.APPLY key bloom-new.2   shape          the key holds a filter with no bits set
//! CACHE.APPLY key bloom-shape.2 shape          its filter now has this shape, and keeps its bits
//! CACHE.APPLY key bloom-bits.1  offset bytes   these bits are set; only an AOF rewrite writes this
//! ```
//!
//! Adds and the chunks of a dump are the same everywhere given the shape, so they are replicated as
//! the commands that they are.

use std::mem;

use super::stored::{self, StoredFilter};
use super::{doubt, limits, migration};
use crate::bloom::{Filter, Refusal};
use crate::engine::Engine;
use crate::engine::effects::APPLY;
use crate::error::{Error, Quoted, Result};
use crate::host::{Argument, Context, KeyMut, KeyName, Word};

pub const NEW: &[u8] = b"bloom-new.2";
pub const SHAPE: &[u8] = b"bloom-shape.2";
/// Version 1 of a shape reads as version 2 does.
pub const NEW_1: &[u8] = b"bloom-new.1";
pub const SHAPE_1: &[u8] = b"bloom-shape.1";
pub const BITS: &[u8] = b"bloom-bits.1";

/// Puts a filter with no bits set into a missing key.
pub fn create(engine: &Engine, ctx: &mut impl Context, name: KeyName, filter: Filter) {
    let (shape, size) = (filter.shape(), filter.bits_len());
    ctx.write(name).set_native(StoredFilter::new(&engine.filters, filter));
    publish(engine, ctx, name, NEW, &shape);
    migration::warn_if_too_large(engine, ctx, name, 0, size);
}

/// Runs `change`, which sets no bits, on the key's filter. Returns `None` for a missing key.
pub fn reshape<T>(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    change: impl FnOnce(&mut Filter) -> T,
) -> Result<Option<T>> {
    let mut key = ctx.write(name);
    let Some(filter) = key.expect_mut::<StoredFilter>()? else { return Ok(None) };
    let (before, size_before) = (filter.current(&engine.filters).shape(), filter.bits_len());
    let outcome = filter.reshape(&engine.filters, change);
    let (after, size_after) = (filter.shape(), filter.bits_len());
    drop(key);
    if after != before {
        publish(engine, ctx, name, SHAPE, &after);
        migration::warn_if_too_large(engine, ctx, name, size_before, size_after);
    }
    Ok(Some(outcome))
}

fn publish(engine: &Engine, ctx: &mut impl Context, name: KeyName, kind: &[u8], shape: &[u8]) {
    doubt::send(engine, ctx, name);
    ctx.replicate(APPLY, name, &[Word::Bytes(kind), Word::Bytes(shape)]);
    ctx.modified(name);
}

pub fn apply_new(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    args: &[impl Argument],
) -> Result {
    let mut filter = parse_shape(args)?;
    match filter.allocate() {
        Ok(()) => ctx.write(name).set_native(StoredFilter::new(&engine.filters, filter)),
        Err(refusal) => give_up(engine, &mut ctx.write(name), name, refusal),
    }
    ctx.modified(name);
    Ok(())
}

pub fn apply_shape(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    args: &[impl Argument],
) -> Result {
    let mut next = parse_shape(args)?;
    let mut key = ctx.write(name);
    if let Some(filter) = key.native_mut::<StoredFilter>() {
        next.inherit(filter);
        match next.allocate() {
            Ok(()) => {
                let old = filter.reshape(&engine.filters, |filter| mem::replace(filter, next));
                stored::free(old.bits_len(), old);
            }
            Err(refusal) => {
                stored::free(next.bits_len(), next);
                give_up(engine, &mut key, name, refusal);
            }
        }
    }
    drop(key);
    ctx.modified(name);
    Ok(())
}

fn parse_shape(args: &[impl Argument]) -> Result<Filter> {
    let [shape] = args else { return Err(Error::damaged("filter")) };
    Filter::from_shape(shape.bytes()).map_err(|_| Error::damaged("filter"))
}

/// A missing filter fails open, and later effects leave it missing.
fn give_up(engine: &Engine, key: &mut impl KeyMut, name: KeyName, refusal: Refusal) {
    key.delete();
    let (name, cause) = (Quoted(name.bytes()), limits::cause(engine, refusal));
    engine.host.log_warning(&format!("dropped the filter {name}: {cause}"));
}

pub fn apply_bits(
    engine: &Engine,
    ctx: &mut impl Context,
    name: KeyName,
    args: &[impl Argument],
) -> Result {
    let [offset, bytes] = args else { return Err(Error::damaged("filter")) };
    let offset = offset.text().integer().and_then(|offset| u64::try_from(offset).ok());
    let offset = offset.ok_or_else(|| Error::damaged("filter"))?;
    if let Some(filter) = ctx.write(name).native_mut::<StoredFilter>() {
        filter
            .merge(offset, bytes.bytes())
            .map_err(|refusal| limits::cannot_create(engine, refusal))?;
    }
    ctx.modified(name);
    Ok(())
}
