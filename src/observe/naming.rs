//! Which family a key belongs to, and the `cache.families` setting.

use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Quoted, Result};
use crate::syntax::{Pattern, hash_tag_len};

pub const MOST_FAMILIES: usize = 256;
const LONGEST_FAMILY: usize = 64;

/// A hash of a family's name. Two names with the same hash would share their counts.
pub(super) type FamilyId = u64;

type Matcher = dyn Fn(&[u8]) -> Option<usize>;

/// With no patterns, a family is a key's name up to its first `:`, after any leading hash tag.
#[derive(Clone, Default)]
pub struct Naming {
    /// Each pattern as it was written.
    names: Vec<(Box<[u8]>, FamilyId)>,
    /// Gives the position of a key's name. `None` if there are no patterns.
    matcher: Option<Rc<Matcher>>,
}

impl PartialEq for Naming {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl Naming {
    pub const BY_PREFIX: Self = Self { names: Vec::new(), matcher: None };

    pub fn parse(text: &[u8]) -> Result<Self> {
        let words = text.split(|byte| b";,".contains(byte) || byte.is_ascii_whitespace());
        let (mut patterns, mut names) = (Vec::new(), Vec::new());
        for word in words.filter(|word| !word.is_empty()) {
            let refuse = |reason: &str| Err(Error::new(format!("ERR {}: {reason}", Quoted(word))));
            let pattern = Pattern::parse(word, "a family")?;
            if word.len() > LONGEST_FAMILY {
                return refuse(&format!("a family's pattern has at most {LONGEST_FAMILY} bytes"));
            } else if patterns.contains(&pattern) {
                return refuse("this pattern is given twice");
            } else if patterns.len() == MOST_FAMILIES {
                return refuse(&format!("there can be at most {MOST_FAMILIES} families"));
            }
            patterns.push(pattern);
            names.push((word.into(), id_of(word)));
        }
        let matcher = (!names.is_empty()).then(|| Rc::new(Pattern::matcher(patterns.iter())) as _);
        Ok(Self { names, matcher })
    }

    /// `None` if there are patterns and none matches. Every hit comes through here.
    #[inline(always)]
    pub(super) fn id(&self, key: &[u8]) -> Option<FamilyId> {
        if self.matcher.is_none() {
            return Some(short_prefix_id(key).unwrap_or_else(|| prefix_id(key)));
        }
        self.best(key).map(|(_, id)| *id)
    }

    pub(super) fn name(&self, key: &[u8]) -> Box<[u8]> {
        self.best(key).map_or_else(|| prefix(key).into(), |(name, _)| name.clone())
    }

    #[inline(never)]
    fn best(&self, key: &[u8]) -> Option<&(Box<[u8]>, FamilyId)> {
        self.names.get(self.matcher.as_ref()?(key)?)
    }
}

fn prefix(key: &[u8]) -> &[u8] {
    let name = hash_tag_len(key).map_or(key, |len| {
        let rest = &key[len..];
        rest.strip_prefix(b":").unwrap_or(rest)
    });
    let name = &name[..name.len().min(LONGEST_FAMILY)];
    &name[..name.iter().position(|&byte| byte == b':').unwrap_or(name.len())]
}

#[inline(never)]
fn prefix_id(key: &[u8]) -> FamilyId {
    id_of(prefix(key))
}

/// As [`prefix_id`], without a loop, if there is a colon in the key's first eight bytes.
#[inline(always)]
fn short_prefix_id(key: &[u8]) -> Option<FamilyId> {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*key.first_chunk().filter(|bytes| bytes[0] != b'{')?);
    // A colon's byte becomes zero, and subtracting one from that sets its top bit.
    let zeroed = word ^ (ONES * u64::from(b':'));
    let colons = zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7);
    (colons != 0).then(|| scramble(word & (colons ^ (colons - 1))))
}

/// A short name is taken as one word, with a colon to mark its end.
fn id_of(name: &[u8]) -> FamilyId {
    if name.len() >= 8 {
        return xxh3_64(name);
    }
    scramble(name.iter().rev().fold(b':'.into(), |word, &byte| word << 8 | u64::from(byte)))
}

#[inline(always)]
fn scramble(word: u64) -> FamilyId {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}
