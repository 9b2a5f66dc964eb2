//! Small changes to valid input, which reach further into a parser than noise does.

use std::time::Instant;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub use super::parsers::{Bytes, split};
use crate::support::seeded;

const WORDS: &[i64] = &[
    0,
    1,
    2,
    -1,
    -2,
    64,
    255,
    65_536,
    1 << 24,
    1 << 31,
    (1 << 32) - 1,
    1 << 32,
    1 << 48,
    (1 << 62) - 1,
    1 << 62,
    i64::MAX - 1,
    i64::MAX,
    i64::MIN,
];

/// Separated by `|`.
const TEXTS: &str = "| |\r\n|\0|é|%s%n|-|+|.|,|;|=|*|%|0|-0|1|-1|0.0001|.5|5.|60|61|1ms|1h|3650d|3651d|\
    1h0m1s|1m30.5s|1,5s|PT5M|PT-1S|P1M|P3650DT1S|\
    10%|100%|1e308|1e-308|nan|inf|0x10|65536|4294967296|9223372036854775807|-9223372036854775808|\
    18446744073709551616|99999999999999999999999999999999999999999d|0.99999999999999999999999999|\
    WAIT|EARLY|WITHTTL|LOGICAL|STALE|TOKEN|NX|FAILED|AGAIN|BEGIN|COMMIT|ABORT|ITEMS|CAPACITY|ERROR|\
    EXPANSION|NONSCALING|NOCREATE|rate=|concurrency=|trip=|min-loads=|window=|cooldown=|\
    WITHVERSION|VERSION|HOLD|TAGS|BATCH|PASS|1000|1001|queue=|timeout=|enforce=|yes|no|{*}";

pub struct Mutator(pub StdRng);

/// Runs at least `least` cases, and more for as long as `make fuzz` asks.
pub fn cases(what: &str, least: u64, mut case: impl FnMut(&mut Mutator) -> bool) {
    let (mut mutator, end) = (Mutator(seeded::rng()), Instant::now() + seeded::duration());
    let (mut run, mut accepted) = (0, 0);
    while run < least || Instant::now() < end {
        accepted += u64::from(case(&mut mutator));
        run += 1;
    }
    println!("{what}: {run} cases, {accepted} accepted");
    assert!((run / 50..run - run / 50).contains(&accepted), "the cases are all on one side");
}

pub fn show(parts: &[Bytes]) -> String {
    parts.iter().map(|part| format!("\"{:.400}\" ", part.escape_ascii().to_string())).collect()
}

impl Mutator {
    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.0).unwrap()
    }

    fn up_to(&mut self, most: usize) -> usize {
        self.0.random_range(0..=most)
    }

    fn text(&mut self) -> Bytes {
        let choice = self.up_to(TEXTS.split('|').count() - 1);
        TEXTS.split('|').nth(choice).unwrap().into()
    }

    pub fn word(&mut self) -> i64 {
        *self.pick(WORDS)
    }

    /// Stored records are made of 64-bit words, so those change whole. `other` lends one.
    fn record(&mut self, bytes: &mut Bytes, other: &[u8]) {
        let Some(last) = (bytes.len() / 8).checked_sub(1) else { return };
        let word = &mut bytes.as_chunks_mut::<8>().0[self.up_to(last)];
        let new = match (self.up_to(2), other.as_chunks().0.choose(&mut self.0)) {
            (0, Some(lent)) => i64::from_le_bytes(*lent),
            (1, _) => i64::from_le_bytes(*word).wrapping_add(*self.pick(&[-1, 1])),
            _ => self.word(),
        };
        *word = new.to_le_bytes();
    }

    pub fn bytes(&mut self, bytes: &mut Bytes, other: &[u8]) {
        let at = self.up_to(bytes.len());
        let binary = !bytes.is_ascii() || bytes.contains(&0);
        match self.up_to(if binary { 15 } else { 6 }) {
            0 => bytes.truncate(at),
            1 => _ = bytes.splice(at..at, self.text()),
            2 => _ = bytes.splice(at.., other[self.up_to(other.len())..].iter().copied()),
            3 if at < bytes.len() => bytes[at] ^= 1 << self.up_to(7),
            4 if bytes.len() < 100 => *bytes = bytes.repeat(self.up_to(200)),
            3..=6 => *bytes = self.text(),
            _ => self.record(bytes, other),
        }
    }

    /// One to three changes to a list of arguments or fields.
    pub fn parts(&mut self, parts: &[Bytes]) -> Vec<Bytes> {
        let mut parts = parts.to_vec();
        for _ in 0..*self.pick(&[1, 1, 2, 3]) {
            let other = parts.choose(&mut self.0).cloned().unwrap_or_default();
            let at = self.up_to(parts.len());
            match self.up_to(11) {
                _ if at == parts.len() => parts.push(self.text()),
                0 => _ = parts.remove(at),
                1 => parts.insert(at, other),
                2 => parts[at] = other,
                _ => self.bytes(&mut parts[at], &other),
            }
        }
        parts
    }
}
