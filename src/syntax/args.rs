//! A cursor over a command's arguments: positional ones first, then keywords in any order.

use super::duration::{self, Span};
use super::keyword::Keyword;
use crate::error::{Error, Quoted, Result};
use crate::time::Millis;

pub struct Args<'a, A> {
    rest: &'a [A],
    /// The first of those, trimmed, if it has been found to be a keyword.
    peeked: Option<&'a [u8]>,
    /// An optional argument that could still have stood at this position.
    skipped: Option<&'static str>,
    /// A bit for each keyword met so far.
    seen: u32,
}

impl<'a, A: AsRef<[u8]>> Args<'a, A> {
    pub fn new(args: &'a [A]) -> Self {
        Self { rest: args, peeked: None, skipped: None, seen: 0 }
    }

    pub fn required(&mut self, name: &str) -> Result<&'a [u8]> {
        let arg = self
            .rest
            .split_off_first()
            .ok_or_else(|| Error::new(format!("ERR {name} needs a value")))?;
        (self.peeked, self.skipped) = (None, None);
        Ok(arg.as_ref())
    }

    /// A keyword starts with a letter, and an optional positional argument does not, unless it is a
    /// duration such as `PT5M` or `never`.
    #[inline(always)]
    pub fn optional(&mut self, name: &'static str) -> Option<&'a [u8]> {
        let arg = self.rest.first()?.as_ref();
        let word = arg.trim_ascii();
        if word.first().is_some_and(u8::is_ascii_alphabetic)
            && !duration::is_iso(word)
            && !duration::is_never(word)
        {
            self.peeked = Some(word);
            self.skipped.get_or_insert(name);
            return None;
        }
        self.rest = &self.rest[1..];
        Some(arg)
    }

    pub fn duration(&mut self, span: &Span) -> Result<Millis> {
        span.parse(self.required(span.name)?)
    }

    #[inline(always)]
    pub fn optional_duration(&mut self, span: &Span) -> Result<Option<Millis>> {
        self.optional(span.name).map(|text| span.parse(text)).transpose()
    }

    /// A whole number from 0 to `most`.
    pub fn number(&mut self, name: &str, most: i64) -> Result<i64> {
        let text = self.required(name)?;
        let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
        number.filter(|number| (0..=most).contains(number)).ok_or_else(|| {
            let text = Quoted(text);
            Error::new(format!(
                "ERR invalid {name} {text}: expected a whole number from 0 to {most}"
            ))
        })
    }

    pub fn several(&mut self, count: usize) -> Option<&'a [A]> {
        self.peeked = None;
        self.rest.split_off(..count)
    }

    /// The next keyword, or `None` at the end of the arguments.
    #[inline(always)]
    pub fn keyword<K: Keyword>(&mut self, allowed: &[K]) -> Result<Option<K>> {
        let Some(arg) = self.rest.split_off_first() else { return Ok(None) };
        let word = self.peeked.take().unwrap_or_else(|| arg.as_ref().trim_ascii());
        let Some(index) = K::position(allowed, word) else {
            return Err(unexpected(word, self.skipped, allowed.iter().map(|known| known.name())));
        };
        if self.seen & (1 << index) != 0 {
            return Err(given_twice(allowed[index].name()));
        }
        self.seen |= 1 << index;
        self.skipped = None;
        Ok(Some(allowed[index]))
    }

    pub fn rest(self) -> &'a [A] {
        self.rest
    }

    pub fn finish(self) -> Result {
        match self.rest.first() {
            Some(arg) => Err(unexpected(arg.as_ref().trim_ascii(), self.skipped, [].into_iter())),
            None => Ok(()),
        }
    }
}

#[cold]
fn given_twice(keyword: &str) -> Error {
    Error::new(format!("ERR {keyword} is given twice"))
}

#[cold]
fn unexpected(
    word: &[u8],
    skipped: Option<&str>,
    allowed: impl Iterator<Item = &'static str>,
) -> Error {
    let positional = skipped.map(|name| format!("{name} (a duration such as 30 or 250ms)"));
    let choices: Vec<_> = positional.into_iter().chain(allowed.map(String::from)).collect();
    let expected = if choices.is_empty() { "nothing more".into() } else { choices.join(" or ") };
    Error::new(format!("ERR unexpected argument {}: expected {expected}", Quoted(word)))
}
