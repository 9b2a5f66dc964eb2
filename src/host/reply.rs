//! Replies: written straight to the client, or built as a [`Value`] to be sent later.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_long};
use std::rc::Rc;

use redis_module::raw;

use crate::error::Error;

/// How many elements a reply still lacks.
pub(super) struct Progress(Cell<usize>);

impl Progress {
    pub fn new() -> Self {
        Self(Cell::new(1))
    }

    pub fn missing(&self) -> usize {
        self.0.get().cast_signed().max(0).cast_unsigned()
    }

    /// One element has been sent, and has announced `nested` more.
    #[inline(always)]
    pub fn note(&self, nested: usize) {
        self.0.set(self.0.get().wrapping_add(nested).wrapping_sub(1));
    }
}

/// Appends to the caller's reply, in RESP2 or RESP3 as it has chosen. Nothing here allocates.
#[derive(Clone, Copy)]
pub struct Reply<'call> {
    pub(super) ctx: *mut raw::RedisModuleCtx,
    pub(super) progress: &'call Progress,
}

/// Defines methods that pass their arguments to one reply function, and announce `$nested` more.
macro_rules! replies {
    ($(
        $(#[$doc:meta])*
        $name:ident($($arg:ident: $type:ty),*) => $function:ident($($pass:expr),*) $(+ $nested:expr)?;
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(self, $($arg: $type),*) {
            // SAFETY: the context is live, and the server copies what it is given.
            unsafe { api!($function(self.ctx, $($pass),*)) };
            self.progress.note(0 $(+ $nested)?);
        }
    )*};
}

impl Reply<'_> {
    replies! {
        nil() => RedisModule_ReplyWithNull();
        int(number: i64) => RedisModule_ReplyWithLongLong(number);
        /// 1 or 0 in RESP2.
        bool(flag: bool) => RedisModule_ReplyWithBool(flag.into());
        bytes(bytes: &[u8]) => RedisModule_ReplyWithStringBuffer(bytes.as_ptr().cast(), bytes.len());
        /// A simple string. It is not escaped, so it is never made from a user's bytes.
        simple(text: &'static CStr) => RedisModule_ReplyWithSimpleString(text.as_ptr());
        /// For a person to read. In RESP2 it is an ordinary string.
        text(text: &str) => RedisModule_ReplyWithVerbatimString(text.as_ptr().cast(), text.len());
        array(len: usize) => RedisModule_ReplyWithArray(len as c_long) + len;
        /// A flat array in RESP2.
        map(pairs: usize) => RedisModule_ReplyWithMap(pairs as c_long) + 2 * pairs;
    }

    #[inline]
    pub fn bytes_or_nil(self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => self.nil(),
        }
    }

    #[cold]
    pub fn error(self, error: &Error) {
        let message = CString::new(error.to_string()).unwrap_or_else(|_| c"ERR".into());
        // SAFETY: the context is live, and the server copies the message.
        unsafe { api!(RedisModule_ReplyWithError(self.ctx, message.as_ptr())) };
        self.progress.note(0);
    }

    /// Sends `error` for each element that is still missing, so that the client gets one whole
    /// reply however far a failed handler had come.
    #[cold]
    pub(super) fn finish_with(self, error: &Error) {
        (0..self.progress.missing()).for_each(|_| self.error(error));
    }

    pub fn value(self, value: &Value) {
        match value {
            Value::Nil => self.nil(),
            Value::Int(number) => self.int(*number),
            Value::Simple(text) => self.simple(text),
            Value::Text(text) => self.bytes(text.as_bytes()),
            Value::Bytes(bytes) => self.bytes(bytes),
            Value::Error(error) => self.error(error),
            Value::Array(items) => {
                self.array(items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(fields) => {
                self.map(fields.len());
                for (name, value) in fields {
                    self.bytes(name.as_bytes());
                    self.value(value);
                }
            }
        }
    }
}

pub enum Value {
    Nil,
    Int(i64),
    Simple(&'static CStr),
    Text(&'static str),
    /// Shared, so that a thousand waiters hold one copy.
    Bytes(Rc<[u8]>),
    Error(Error),
    Array(Vec<Value>),
    Map(Vec<(&'static str, Value)>),
}

impl Value {
    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    /// Roughly the bytes that it takes to send.
    pub fn weight(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Array(items) => items.iter().map(Self::weight).sum(),
            _ => 8,
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Text(text)
    }
}

impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Nil, Into::into)
    }
}
