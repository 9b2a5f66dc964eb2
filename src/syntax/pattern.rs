//! Patterns that pick keys by their prefix, for gates and families.

use crate::error::{Error, Quoted, Result};

const ANY_TAG: &[u8] = b"{*}";

/// `prefix*`, or `{*}prefix*` for the same after any hash tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    any_tag: bool,
    prefix: Box<[u8]>,
}

impl Pattern {
    /// `owner` says what the pattern is for, as in "a gate".
    pub fn parse(text: &[u8], owner: &str) -> Result<Self> {
        let (any_tag, rest) = text.strip_prefix(ANY_TAG).map_or((false, text), |rest| (true, rest));
        // A quoted pattern or a glob would be accepted as a prefix that matches no key.
        match rest.strip_suffix(b"*") {
            Some(prefix) if !prefix.iter().any(|byte| b"*?[\"'".contains(byte)) => {
                Ok(Self { any_tag, prefix: prefix.into() })
            }
            _ => Err(Error::new(format!(
                "ERR {}: {owner} starts with a key prefix followed by *, with no quote and no other \
                 wildcard but a leading {{*}} for any hash tag",
                Quoted(text)
            ))),
        }
    }

    pub fn text(&self) -> Vec<u8> {
        [if self.any_tag { ANY_TAG } else { b"" }, &self.prefix, b"*"].concat()
    }

    /// The candidate whose pattern matches the most bytes of the key. A literal one wins a tie.
    pub fn best<T>(
        key: &[u8],
        candidates: impl Iterator<Item = T>,
        pattern: impl Fn(&T) -> &Self,
    ) -> Option<T> {
        let tag_len = hash_tag_len(key);
        let matching = candidates.filter_map(|it| Some((pattern(&it).rank(key, tag_len)?, it)));
        matching.max_by_key(|(rank, _)| *rank).map(|(_, it)| it)
    }

    fn rank(&self, key: &[u8], tag_len: Option<usize>) -> Option<(usize, bool)> {
        let start = if self.any_tag { tag_len? } else { 0 };
        key[start..].starts_with(&self.prefix).then_some((start + self.prefix.len(), !self.any_tag))
    }
}

/// The length of the hash tag that a key starts with, braces included.
#[inline]
pub fn hash_tag_len(key: &[u8]) -> Option<usize> {
    let inside = key.strip_prefix(b"{")?.iter().position(|&byte| byte == b'}')?;
    (inside > 0).then_some(inside + 2)
}
