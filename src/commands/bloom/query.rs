//! Asking a filter. All but `check` answer from the bits alone, whether or not the filter guards.

use super::errors::{not_found, wrong_arity};
use crate::engine::Engine;
use crate::engine::bloom::{StoredFilter, guard};
use crate::error::{Error, Result};
use crate::host::{Argument, Call, Key, Reply};
use crate::syntax::{Keyword, keywords};

keywords! {
    pub enum Field {
        Capacity = c"CAPACITY",
        Size = c"SIZE",
        Filters = c"FILTERS",
        Items = c"ITEMS",
        Expansion = c"EXPANSION",
    }
}

/// As in RedisBloom, a key of another type holds nothing.
pub fn exists(_: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (out, key) = (call.reply(), call.read(call.key(&argv[1])));
    let filter = key.native::<StoredFilter>();
    out.bool(filter.is_some_and(|filter| filter.serving().contains(argv[2].bytes())));
    Ok(())
}

pub fn mexists(_: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (items, out, key) = (&argv[2..], call.reply(), call.read(call.key(&argv[1])));
    out.array(items.len());
    match key.native::<StoredFilter>() {
        Some(filter) => filter.serving().contains_each(items, |found| out.bool(found)),
        None => items.iter().for_each(|_| out.bool(false)),
    }
    Ok(())
}

pub fn check(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let (items, out) = (&argv[2..], call.reply());
    guard::check(
        engine,
        call,
        call.key(&argv[1]),
        items,
        || out.array(items.len()),
        |passes| out.int(passes.into()),
    )
}

pub fn card(_: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let items = call
        .read(call.key(&argv[1]))
        .expect::<StoredFilter>()?
        .map_or(0, |filter| filter.serving().items());
    call.reply().int(items.cast_signed());
    Ok(())
}

pub fn info(_: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    if argv.len() > 3 {
        return Err(wrong_arity(argv));
    }
    let (out, flags, key) = (call.reply(), call.flags(), call.read(call.key(&argv[1])));
    let filter = key.expect::<StoredFilter>()?.ok_or_else(not_found)?;
    let chain = filter.serving();
    let fields = [
        (Field::Capacity, c"Capacity", Some(chain.capacity())),
        (Field::Size, c"Size", Some(filter.memory())),
        (Field::Filters, c"Number of filters", Some(chain.layers() as u64)),
        (Field::Items, c"Number of items inserted", Some(chain.items())),
        (
            Field::Expansion,
            c"Expansion rate",
            (chain.expansion() > 0).then(|| chain.expansion().into()),
        ),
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
    let field = fields.into_iter().find(|field| field.0.matches(wanted));
    let (_, label, value) = field.ok_or_else(|| Error::new("Invalid information value"))?;
    if flags.resp3() {
        out.map(1);
        out.simple(label);
    } else {
        out.array(1);
    }
    send(value);
    Ok(())
}
