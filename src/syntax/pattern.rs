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

    /// Makes a function that gives the position of the pattern that matches the most bytes of a key.
    /// A literal one wins a tie. Its time depends on the key, and not on the number of patterns.
    pub fn matcher<'a>(
        patterns: impl Iterator<Item = &'a Self> + Clone,
    ) -> impl Fn(&[u8]) -> Option<usize> + 'static {
        let [literal, after_tag] = [false, true].map(|any_tag| {
            let own = patterns.clone().enumerate().filter(|(_, it)| it.any_tag == any_tag);
            let mut prefixes: Vec<_> = own.map(|(index, it)| (&*it.prefix, index)).collect();
            prefixes.sort_unstable();
            Trie::of(&prefixes, 0)
        });
        move |key| {
            let literal = literal.as_ref().and_then(|trie| trie.longest(key));
            let tagged =
                after_tag.as_ref().and_then(|trie| trie.longest(&key[hash_tag_len(key)?..]));
            let tagged = tagged.filter(|tagged| literal.is_none_or(|it| tagged.left < it.left));
            tagged.or(literal).map(|found| found.position)
        }
    }
}

/// A path-compressed trie. It has at most two nodes for each prefix, and keeps no byte twice.
struct Trie {
    /// The bytes that come next in every prefix from here down.
    shared: Box<[u8]>,
    /// The position of the pattern that ends after them.
    position: Option<usize>,
    /// One for each value of the byte after them, from `lowest` up.
    branches: Box<[Option<Box<Trie>>]>,
    lowest: u8,
}

#[derive(Clone, Copy)]
struct Match {
    position: usize,
    /// How many bytes of the key come after the prefix.
    left: usize,
}

impl Trie {
    /// `prefixes` are sorted, each with its position, and agree in their first `start` bytes.
    fn of(prefixes: &[(&[u8], usize)], start: usize) -> Option<Box<Self>> {
        let ((first, position), (last, _)) = (*prefixes.first()?, *prefixes.last()?);
        let end = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let mut longer = &prefixes[prefixes.partition_point(|(it, _)| it.len() == end)..];
        let lowest = longer.first().map_or(0, |(it, _)| it[end]);
        let branches = (lowest..=u8::MAX).map_while(|byte| {
            let count = longer.partition_point(|(it, _)| it[end] == byte);
            (!longer.is_empty()).then(|| Self::of(longer.split_off(..count)?, end + 1))
        });
        Some(Box::new(Self {
            shared: first[start..end].into(),
            position: (first.len() == end).then_some(position),
            branches: branches.collect(),
            lowest,
        }))
    }

    #[inline(always)]
    fn longest(&self, mut key: &[u8]) -> Option<Match> {
        let (mut node, mut found) = (self, None);
        loop {
            // Most nodes share nothing, and that needs no call to compare.
            if !node.shared.is_empty() {
                let Some(rest) = key.strip_prefix(&*node.shared) else { return found };
                key = rest;
            }
            if let Some(position) = node.position {
                found = Some(Match { position, left: key.len() });
            }
            let Some((byte, rest)) = key.split_first() else { return found };
            let branch = node.branches.get(usize::from(byte.wrapping_sub(node.lowest)));
            let Some(Some(next)) = branch else { return found };
            (node, key) = (next, rest);
        }
    }
}

/// The length of the hash tag that a key starts with, braces included.
#[inline]
pub fn hash_tag_len(key: &[u8]) -> Option<usize> {
    let inside = key.strip_prefix(b"{")?.iter().position(|&byte| byte == b'}')?;
    (inside > 0).then_some(inside + 2)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_matcher_agrees_with_trying_each_pattern() {
        fn text(random: &mut StdRng, most: usize) -> Vec<u8> {
            let pieces: [&[u8]; 8] = [b"a", b"a", b"ab", b"{a}", b"{", b"}", b"\0", b"\xff"];
            let count = random.random_range(0..=most);
            (0..count).flat_map(|_| pieces[random.random_range(0..8)]).copied().collect()
        }
        let random = &mut StdRng::seed_from_u64(1);
        for count in 0..300 {
            let pattern = |_| Pattern { any_tag: random.random(), prefix: text(random, 4).into() };
            let patterns: Vec<_> = (0..count).map(pattern).collect();
            let matcher = Pattern::matcher(patterns.iter());
            for key in (0..200).map(|_| text(random, 6)) {
                let rank = |it: &Pattern| {
                    let start = if it.any_tag { hash_tag_len(&key)? } else { 0 };
                    let matches = key[start..].starts_with(&it.prefix);
                    matches.then_some((start + it.prefix.len(), !it.any_tag))
                };
                let found = matcher(&key).map(|position| rank(&patterns[position]).unwrap());
                assert_eq!(found, patterns.iter().filter_map(rank).max(), "{key:?}");
            }
        }
    }
}
