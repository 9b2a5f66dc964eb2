//! An RDB, a `DUMP` payload, or a file of the module's own.

use crate::error::{Error, Result};

pub trait Saver {
    fn number(&mut self, number: u64);
    fn bytes(&mut self, bytes: &[u8]);
}

/// What it reads may be cut short or made up.
pub trait Loader {
    type Bytes: AsRef<[u8]>;

    fn number(&mut self) -> Result<u64>;
    fn bytes(&mut self) -> Result<Self::Bytes>;
}

/// Little-endian words, and strings after their lengths.
impl Saver for Vec<u8> {
    fn number(&mut self, number: u64) {
        self.extend(number.to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

impl<'a> Loader for &'a [u8] {
    type Bytes = &'a [u8];

    fn number(&mut self) -> Result<u64> {
        let (word, rest) = self.split_first_chunk().ok_or_else(|| Error::damaged("file"))?;
        *self = rest;
        Ok(u64::from_le_bytes(*word))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.number()? as usize;
        self.split_off(..len).ok_or_else(|| Error::damaged("file"))
    }
}
