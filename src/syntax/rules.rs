//! Settings that give each of some key patterns its own values: `product:* rate=5; * rate=1`.

use super::duration;
use super::pattern::Pattern;
use crate::error::{Error, Quoted, Result};

/// Gates are searched one by one for each lock.
pub const MOST_RULES: usize = 256;
const LARGEST_COUNT: u64 = 1_000_000_000;

/// `owner` says what a rule is, as in "a gate", and `values` reads what follows a pattern.
pub fn parse<T>(
    text: &[u8],
    owner: &str,
    values: impl Fn(&[u8]) -> Result<T>,
) -> Result<Vec<(Pattern, T)>> {
    let mut rules: Vec<(Pattern, T)> = Vec::new();
    let texts = text.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    for rule in texts.filter(|rule| !rule.is_empty()) {
        let (word, rest) =
            rule.split_at(rule.iter().position(u8::is_ascii_whitespace).unwrap_or(rule.len()));
        let pattern = Pattern::parse(word, owner)?;
        if rules.iter().any(|(known, _)| *known == pattern) {
            return Err(refuse(word, "this pattern is given twice"));
        }
        if rules.len() == MOST_RULES {
            return Err(refuse(word, &format!("there can be at most {MOST_RULES} patterns")));
        }
        rules.push((pattern, values(rest)?));
    }
    Ok(rules)
}

pub fn refuse(word: &[u8], reason: &str) -> Error {
    Error::new(format!("ERR {}: {reason}", Quoted(word)))
}

/// Splits `a=1 b = 2, c=3` into names and values.
pub fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    let mut words = text
        .split(u8::is_ascii_whitespace)
        .flat_map(|word| word.chunk_by(|a, b| *a != b'=' && *b != b'='))
        .map(|word| word.strip_suffix(b",").unwrap_or(word))
        .filter(|word| !word.is_empty())
        .peekable();
    std::iter::from_fn(move || {
        Some((words.next()?, words.next_if(|word| *word == b"=").and_then(|_| words.next())))
    })
}

pub fn count(name: &str, text: &[u8]) -> Result<i64> {
    match duration::count(name, text)? {
        count @ ..=LARGEST_COUNT => Ok(count.cast_signed()),
        _ => Err(refuse(text, &format!("{name} is at most {LARGEST_COUNT}"))),
    }
}
