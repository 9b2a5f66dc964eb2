//! An RDB or a `DUMP` payload.

use crate::error::Result;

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
