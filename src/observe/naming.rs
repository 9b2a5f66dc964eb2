//! Which family a key belongs to, and the `cache.families` setting.

use crate::error::{Error, Quoted, Result};
use crate::syntax::{Pattern, hash_tag_len};

pub const MOST_FAMILIES: usize = 256;
const LONGEST_FAMILY: usize = 64;

/// A hash of a family's name. Two names with the same hash would share their counts.
pub(super) type FamilyId = u64;

/// With no patterns, a family is a key's name up to its first `:`, after any leading hash tag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Naming(Vec<(Pattern, Box<[u8]>, FamilyId)>);

impl Naming {
    pub const BY_PREFIX: Self = Self(Vec::new());

    pub fn parse(text: &[u8]) -> Result<Self> {
        let words = text.split(|byte| b";,".contains(byte) || byte.is_ascii_whitespace());
        let mut patterns: Vec<(Pattern, Box<[u8]>, _)> = Vec::new();
        for word in words.filter(|word| !word.is_empty()) {
            let refuse = |reason: &str| Err(Error::new(format!("ERR {}: {reason}", Quoted(word))));
            let pattern = Pattern::parse(word, "a family")?;
            if word.len() > LONGEST_FAMILY {
                return refuse(&format!("a family's pattern has at most {LONGEST_FAMILY} bytes"));
            } else if patterns.iter().any(|(other, ..)| *other == pattern) {
                return refuse("this pattern is given twice");
            } else if patterns.len() == MOST_FAMILIES {
                return refuse(&format!("there can be at most {MOST_FAMILIES} families"));
            }
            patterns.push((pattern, word.into(), id_of(word)));
        }
        Ok(Self(patterns))
    }

    /// `None` if there are patterns and none matches. Every hit comes through here.
    #[inline(always)]
    pub(super) fn id(&self, key: &[u8]) -> Option<FamilyId> {
        if self.0.is_empty() {
            return Some(prefix(key).fold(SEED, mix));
        }
        self.best(key).map(|(.., id)| *id)
    }

    pub(super) fn name(&self, key: &[u8]) -> Box<[u8]> {
        self.best(key).map_or_else(|| prefix(key).collect(), |(_, name, _)| name.clone())
    }

    #[inline(never)]
    fn best(&self, key: &[u8]) -> Option<&(Pattern, Box<[u8]>, FamilyId)> {
        Pattern::best(key, self.0.iter(), |(pattern, ..)| pattern)
    }
}

#[inline(always)]
fn prefix(key: &[u8]) -> impl Iterator<Item = u8> {
    let name = hash_tag_len(key).map_or(key, |len| {
        let rest = &key[len..];
        rest.strip_prefix(b":").unwrap_or(rest)
    });
    name[..name.len().min(LONGEST_FAMILY)].iter().copied().take_while(|&byte| byte != b':')
}

// FNV-1a, which hashes a name in the same pass that finds its end.
const SEED: FamilyId = 0xcbf2_9ce4_8422_2325;

#[inline(always)]
fn mix(hash: FamilyId, byte: u8) -> FamilyId {
    (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
}

fn id_of(name: &[u8]) -> FamilyId {
    name.iter().copied().fold(SEED, mix)
}
