//! The arguments of a command that the module replicates, calls or writes to the AOF.

use super::redis::Constant;
use super::text::Str;

#[derive(Clone, Copy)]
pub enum Word<'a> {
    Str(Str<'a>),
    Constant(&'static Constant),
    Bytes(&'a [u8]),
    Int(i64),
}
