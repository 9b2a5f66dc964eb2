//! `CACHE.CONFIRM`, and the reply of a command with `WITHMARK`.

use crate::engine::{Engine, mark};
use crate::error::{Error, Quoted, Result};
use crate::host::{Argument, Call, KeyName, Reply};
use crate::mark::Mark;

pub fn confirm(engine: &Engine, call: &mut impl Call, argv: &[impl Argument]) -> Result {
    let text = argv[2].bytes();
    let mark = Mark::parse(text).ok_or_else(|| {
        Error::new(format!("ERR invalid mark {}: expected what WITHMARK gave", Quoted(text)))
    })?;
    call.reply().bytes(mark::confirm(engine, call, mark).name().as_bytes());
    Ok(())
}

/// Sends a number or nil, and with it the mark of the write if that is wanted.
#[inline]
pub fn send(
    engine: &Engine,
    call: &mut impl Call,
    name: KeyName,
    number: Option<i64>,
    with_mark: bool,
) {
    let (out, mark) = (call.reply(), with_mark.then(|| mark::issue(engine, call, name)));
    if with_mark {
        out.array(2);
    }
    number.map_or_else(|| out.nil(), |number| out.int(number));
    if let Some(mark) = mark {
        out.bytes_or_nil(mark.map(|mark| mark.to_string()).as_deref().map(str::as_bytes));
    }
}
