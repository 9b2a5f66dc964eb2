//! A limit on memory, written as Redis's `maxmemory-clients` is: `10%`, `64mb`, or 0 for none.

use super::duration;
use crate::error::{Error, Quoted, Result};

const MILLION: i64 = 1_000_000;
/// However small `maxmemory` is, a share leaves room for a few of anything.
const LEAST_SHARE: u64 = 64 << 10;
const UNITS: [(&str, u64); 8] = [
    ("", 1),
    ("b", 1),
    ("k", 1000),
    ("kb", 1 << 10),
    ("m", 1_000_000),
    ("mb", 1 << 20),
    ("g", 1_000_000_000),
    ("gb", 1 << 30),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeLimit {
    None,
    Bytes(u64),
    PartsPerMillion(u64),
}

impl SizeLimit {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let limit = match duration::percentage(text) {
            Some(parts @ ..=MILLION) => Some(Self::PartsPerMillion(parts.cast_unsigned())),
            Some(_) => None,
            None => bytes(text).map(Self::Bytes),
        };
        match limit {
            Some(Self::Bytes(0) | Self::PartsPerMillion(0)) => Ok(Self::None),
            Some(limit) => Ok(limit),
            None => Err(Error::new(format!(
                "ERR invalid limit {}: expected a share of maxmemory up to 100% (10%), a whole \
                 number of bytes, kb, mb or gb (64mb), or 0 for no limit",
                Quoted(text)
            ))),
        }
    }

    /// In bytes, given what a share is a share of.
    pub fn of(self, whole: u64) -> u64 {
        match self {
            Self::None => u64::MAX,
            Self::Bytes(bytes) => bytes,
            Self::PartsPerMillion(parts) => {
                ((u128::from(whole) * u128::from(parts) / MILLION as u128) as u64).max(LEAST_SHARE)
            }
        }
    }
}

fn bytes(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, scale) =
        UNITS.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text[number.len()..]))?;
    number.trim_end().parse::<u64>().ok()?.checked_mul(*scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_share_or_a_size() {
        let cases = [
            ("10%", 10_000_000),
            ("0.01%", LEAST_SHARE),
            ("0.5 %", 500_000),
            ("64MB", 64 << 20),
            (" 2 k", 2000),
            ("7", 7),
            ("0", u64::MAX),
        ];
        for (text, bytes) in cases {
            assert_eq!(SizeLimit::parse(text.as_bytes()).unwrap().of(100_000_000), bytes, "{text}");
        }
        for text in ["", "mb", "101%", "-1", "1.5gb", "5tb", "99999999999999gb"] {
            assert!(SizeLimit::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
