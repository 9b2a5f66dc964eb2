//! The arguments of a command that the module replicates, calls or writes to the AOF.

use redis_module::raw::RedisModuleString;
use smallvec::SmallVec;

use super::constant::Constant;
use super::string::{OwnedStr, Str};

#[derive(Clone, Copy)]
pub enum Word<'a> {
    /// Shared with the server, not copied.
    Str(&'a Str),
    Constant(&'a Constant),
    /// Copied each time.
    Bytes(&'a [u8]),
    Int(i64),
}

impl Word<'_> {
    /// Lends the words to `body` as the server's strings.
    #[inline]
    pub(super) fn lend<T>(words: &[Self], body: impl FnOnce(&[*mut RedisModuleString]) -> T) -> T {
        let mut owned = SmallVec::<[_; 8]>::new();
        let mut pointers = SmallVec::<[_; 8]>::new();
        for word in words {
            let string = match *word {
                Word::Str(string) => {
                    pointers.push(string.raw());
                    continue;
                }
                Word::Constant(constant) => constant.share(),
                Word::Bytes(bytes) => OwnedStr::new(bytes),
                Word::Int(number) => OwnedStr::from_integer(number),
            };
            pointers.push(string.raw());
            owned.push(string);
        }
        body(&pointers)
    }
}
