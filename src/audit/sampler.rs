//! Which hits are audited, by the `cache.audit` setting: `product:* rate=5; user:* rate=1`.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::gate::Bucket;
use crate::syntax::Pattern;
use crate::syntax::rules::{self, count, pairs, refuse};
use crate::time::{Millis, SECOND};

/// How long an audit waits for the locking read that follows a `FRESH`.
const RESERVED_FOR: Millis = SECOND;
const MOST_RESERVED: usize = 1024;

/// Each pattern, with its audits a second.
pub type Rules = Vec<(Pattern, i64)>;

type Matcher = dyn Fn(&[u8]) -> Option<usize>;

pub fn parse(text: &[u8]) -> Result<Rules> {
    rules::parse(text, "an audit", |values| {
        let mut rate = None;
        for (name, value) in pairs(values) {
            if !name.eq_ignore_ascii_case(b"rate") {
                return Err(refuse(name, "expected rate, or a ; before the next pattern"));
            }
            let value = value.ok_or_else(|| refuse(name, "expected = and a value"))?;
            if rate.replace(count("rate", value)?).is_some() {
                return Err(refuse(name, "this setting is given twice"));
            }
        }
        Ok(rate.unwrap_or(1))
    })
}

#[derive(Default)]
pub struct Sampler {
    rules: Rules,
    /// One for each rule.
    buckets: Vec<Bucket>,
    /// Gives the position of a key's rule.
    matcher: Option<Box<Matcher>>,
    /// From the hash of a key to the end of its reservation.
    reserved: BTreeMap<u64, Millis>,
}

impl Sampler {
    pub fn configure(&mut self, rules: &Rules) {
        if self.rules != *rules {
            *self = Self {
                rules: rules.clone(),
                buckets: rules.iter().map(|_| Bucket::default()).collect(),
                matcher: Some(Box::new(Pattern::matcher(rules.iter().map(|rule| &rule.0)))),
                reserved: BTreeMap::new(),
            };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Takes one from the key's rate, if there is one left and the key `is_fit`.
    pub fn draw(&mut self, key: &[u8], now: Millis, is_fit: impl FnOnce() -> bool) -> bool {
        let Some(rule) = self.matcher.as_ref().and_then(|matcher| matcher(key)) else {
            return false;
        };
        let (rate, bucket) = (self.rules[rule].1, &mut self.buckets[rule]);
        let is_drawn =
            bucket.ready_at(rate, now) <= now && self.reserved.len() < MOST_RESERVED && is_fit();
        if is_drawn {
            bucket.take(rate, now);
        }
        is_drawn
    }

    pub fn reserve(&mut self, hash: u64, now: Millis) {
        self.reserved.insert(hash, now + RESERVED_FOR);
    }

    /// Ends the key's reservation, and tells whether it had one.
    pub fn claim(&mut self, hash: impl FnOnce() -> u64) -> bool {
        !self.reserved.is_empty() && self.reserved.remove(&hash()).is_some()
    }

    pub fn drop_unclaimed(&mut self, now: Millis) {
        self.reserved.retain(|_, ends| *ends > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pattern_has_its_own_rate_and_an_unfit_key_uses_none_of_it() {
        let mut sampler = Sampler::default();
        sampler.configure(&parse(b" product:* RATE = 5 ;user:*").unwrap());
        assert!(!sampler.draw(b"user:1", 0, || false));
        let mut drawn = |key: &str, from| {
            (from..from + 10_000).filter(|&now| sampler.draw(key.as_bytes(), now, || true)).count()
        };
        assert_eq!([drawn("product:1", 0), drawn("user:1", 0), drawn("order:1", 0)], [54, 10, 0]);
    }

    #[test]
    fn a_mistake_is_refused_with_the_word_at_fault() {
        for (text, word) in [
            ("product: rate=1", "'product:'"),
            ("a* rate=0", "'0'"),
            ("a* rate", "'rate'"),
            ("a* rate=1 rate=2", "'rate'"),
            ("a* concurrency=1", "'concurrency'"),
            ("a* rate=1 b* rate=2", "'b*'"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(word), "{text}: {error}");
        }
    }
}
