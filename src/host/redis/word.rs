//! Words as a vector of the server's strings.

use std::ptr;

use redis_module::raw::RedisModuleString;
use smallvec::SmallVec;

use super::string::RedisString;
use crate::host::Word;

/// # Safety
/// This thread holds the server's lock.
#[inline]
pub(super) unsafe fn lend_all<T>(
    words: &[Word],
    body: impl FnOnce(&[*mut RedisModuleString]) -> T,
) -> T {
    let mut owned = SmallVec::<[_; 8]>::new();
    let mut pointers = SmallVec::<[_; 8]>::new();
    for word in words {
        let string = match *word {
            Word::Str(text) if !text.shared.is_null() => {
                pointers.push(text.shared.cast());
                continue;
            }
            Word::Str(text) => RedisString::new(text.bytes),
            Word::Bytes(bytes) => RedisString::new(bytes),
            // SAFETY: guaranteed by the caller.
            Word::Constant(constant) => unsafe { constant.share() },
            // SAFETY: the server hands over the only reference.
            Word::Int(number) => unsafe {
                let string = api!(RedisModule_CreateStringFromLongLong(ptr::null_mut(), number));
                RedisString::from_raw(string).expect("the server aborts rather than fail")
            },
        };
        pointers.push(string.raw());
        owned.push(string);
    }
    body(&pointers)
}
