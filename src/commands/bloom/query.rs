//! Asking a filter. These answer from the bits alone, whether or not the filter guards.

use super::{not_found, wrong_arity};
use crate::bloom::Filter;
use crate::error::{Error, Result};
use crate::host::{Argv, Ctx};

/// As in RedisBloom, a key of another type holds nothing.
pub fn exists(ctx: &mut Ctx, argv: Argv) -> Result {
    let key = ctx.read(argv[1]);
    let filter = key.native::<Filter>();
    ctx.reply().bool(filter.is_some_and(|filter| filter.serving().contains(argv[2].bytes())));
    Ok(())
}

pub fn mexists(ctx: &mut Ctx, argv: Argv) -> Result {
    let (key, items, out) = (ctx.read(argv[1]), &argv[2..], ctx.reply());
    out.array(items.len());
    match key.native::<Filter>() {
        Some(filter) => filter.serving().contains_each(items, |found| out.bool(found)),
        None => items.iter().for_each(|_| out.bool(false)),
    }
    Ok(())
}

pub fn card(ctx: &mut Ctx, argv: Argv) -> Result {
    let items = ctx.read(argv[1]).expect::<Filter>()?.map_or(0, |filter| filter.serving().items());
    ctx.reply().int(items.cast_signed());
    Ok(())
}

pub fn info(ctx: &mut Ctx, argv: Argv) -> Result {
    if argv.len() > 3 {
        return Err(wrong_arity(argv));
    }
    let (key, out) = (ctx.read(argv[1]), ctx.reply());
    let filter = key.expect::<Filter>()?.ok_or_else(not_found)?;
    let chain = filter.serving();
    let fields = [
        ("CAPACITY", c"Capacity", Some(chain.capacity())),
        ("SIZE", c"Size", Some(filter.memory())),
        ("FILTERS", c"Number of filters", Some(chain.layers() as u64)),
        ("ITEMS", c"Number of items inserted", Some(chain.items())),
        ("EXPANSION", c"Expansion rate", (chain.expansion() > 0).then(|| chain.expansion().into())),
    ];
    let send = |value: Option<u64>| value.map_or_else(|| out.nil(), |n| out.int(n.cast_signed()));
    let Some(wanted) = argv.get(2).map(|word| word.bytes().trim_ascii()) else {
        out.map(fields.len());
        for (_, label, value) in fields {
            out.simple(label);
            send(value);
        }
        return Ok(());
    };
    let field = fields.into_iter().find(|field| field.0.as_bytes().eq_ignore_ascii_case(wanted));
    let (_, label, value) = field.ok_or_else(|| Error::new("Invalid information value"))?;
    if ctx.flags().resp3() {
        out.map(1);
        out.simple(label);
    } else {
        out.array(1);
    }
    send(value);
    Ok(())
}
