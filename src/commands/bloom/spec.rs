//! The arguments that describe a filter, with RedisBloom's ranges and error texts.

use super::errors::wrong_arity;
use crate::bloom::{MIN_RATE, Spec};
use crate::error::{Error, Result};
use crate::host::Argument;
use crate::syntax::{Args, Keyword, keywords};

keywords! {
    enum ReserveKeyword { Expansion = c"EXPANSION", NonScaling = c"NONSCALING" }
}

keywords! {
    pub enum InsertKeyword {
        Capacity = c"CAPACITY",
        Error = c"ERROR",
        Expansion = c"EXPANSION",
        NoCreate = c"NOCREATE",
        NonScaling = c"NONSCALING",
        Items = c"ITEMS",
    }
}

pub const DEFAULT: Spec = Spec { rate: 0.01, capacity: 100, expansion: 2 };

pub fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

fn rate(text: &[u8]) -> Result<f64> {
    let number = str::from_utf8(text).ok().and_then(|text| match text.trim().strip_suffix('%') {
        Some(percent) => Some(percent.trim_end().parse::<f64>().ok()? / 100.0),
        None => text.trim().parse().ok(),
    });
    match number.filter(|number| !number.is_nan()) {
        None => Err(Error::new("ERR bad error rate")),
        Some(..=0.0 | 1.0..) => {
            Err(Error::new("ERR error rate must be in the range (0.000000, 1.000000)"))
        }
        Some(..MIN_RATE) => {
            Err(Error::new(format!("ERR error rate must be at least {MIN_RATE:e}")))
        }
        Some(rate) => Ok(rate.min(0.25)),
    }
}

fn capacity(text: &[u8]) -> Result<u64> {
    match integer(text) {
        None => Err(Error::new("ERR bad capacity")),
        Some(capacity @ 1..=0x4000_0000) => Ok(capacity as u64),
        Some(_) => Err(Error::new("ERR capacity must be in the range [1, 1073741824]")),
    }
}

fn expansion(text: &[u8]) -> Result<u16> {
    match integer(text) {
        None => Err(Error::new("ERR bad expansion")),
        Some(expansion @ 0..=32_768) => Ok(expansion as u16),
        Some(_) => Err(Error::new("ERR expansion must be in the range [0, 32768]")),
    }
}

/// `error-rate capacity`
pub fn size(args: &mut Args<impl AsRef<[u8]>>) -> Result<Spec> {
    let rate = rate(args.required("error-rate")?)?;
    Ok(Spec { rate, capacity: capacity(args.required("capacity")?)?, ..DEFAULT })
}

/// `error-rate capacity [EXPANSION n] [NONSCALING]`
pub fn reserve(args: &[impl Argument]) -> Result<Spec> {
    let mut args = Args::new(args);
    let spec = size(&mut args)?;
    let (mut given, mut scaling) = (None, true);
    while let Some(keyword) = args.keyword(ReserveKeyword::ALL)? {
        if keyword == ReserveKeyword::NonScaling {
            scaling = false;
        } else {
            let text = args.required(keyword.name()).map_err(|_| Error::new("ERR no expansion"))?;
            given = Some(expansion(text)?);
        }
    }
    match (given, scaling) {
        (Some(1..), false) => Err(Error::new("Nonscaling filters cannot expand")),
        (_, false) => Ok(Spec { expansion: 0, ..spec }),
        (_, true) => Ok(Spec { expansion: given.unwrap_or(spec.expansion), ..spec }),
    }
}

/// Parses the whole of an `INSERT`. Returns what to create, if anything, and the items.
pub fn insert<A: Argument>(argv: &[A]) -> Result<(Option<Spec>, &[A])> {
    let mut args = Args::new(&argv[2..]);
    let (mut spec, mut create, mut scaling) = (DEFAULT, true, true);
    let unknown =
        |cause: Error| Error::new(format!("Unknown argument received: {}", cause.cause()));
    while let Some(keyword) = args.keyword(InsertKeyword::ALL).map_err(unknown)? {
        let mut value = || args.required(keyword.name()).map_err(|_| wrong_arity(argv));
        let bad = |what| move |_| Error::new(format!("Bad {what}"));
        match keyword {
            InsertKeyword::Capacity => {
                spec.capacity = capacity(value()?).map_err(bad("capacity"))?
            }
            InsertKeyword::Error => spec.rate = rate(value()?).map_err(bad("error rate"))?,
            InsertKeyword::Expansion => {
                spec.expansion = expansion(value()?).map_err(bad("expansion"))?
            }
            InsertKeyword::NoCreate => create = false,
            InsertKeyword::NonScaling => scaling = false,
            InsertKeyword::Items => break,
        }
    }
    if !scaling {
        spec.expansion = 0;
    }
    match args.rest() {
        [] => Err(wrong_arity(argv)),
        items => Ok((create.then_some(spec), items)),
    }
}
