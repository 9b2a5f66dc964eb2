//! Replies: written straight to the client, or kept to be sent later.

use std::any::Any;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;

use crate::error::Error;

/// Appends to the caller's reply, in RESP2 or RESP3 as it has chosen. Nothing here allocates.
pub trait Reply {
    fn nil(&self);
    fn int(&self, number: i64);
    /// 1 or 0 in RESP2.
    fn bool(&self, flag: bool);
    fn bytes(&self, bytes: &[u8]);
    /// A simple string. It is not escaped, so it is never made from a user's bytes.
    fn simple(&self, text: &'static CStr);
    /// For a person to read. In RESP2 it is an ordinary string.
    fn text(&self, text: &str);
    fn array(&self, len: usize);
    /// A flat array in RESP2.
    fn map(&self, pairs: usize);
    fn error(&self, error: &Error);

    fn prepared(&self, prepared: &Prepared) {
        self.bytes(prepared.text.as_bytes());
    }

    #[inline(always)]
    fn bytes_or_nil(&self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => self.nil(),
        }
    }
}

/// A fixed string, kept as the protocol's bytes. The server appends those in one step, where it
/// takes three for a string, which on Redis 7.0 is 4% of a hit.
pub struct Prepared {
    pub(super) text: &'static str,
    /// Never freed. Null if the server could not make it.
    pub(super) reply: AtomicPtr<c_void>,
}

impl Prepared {
    pub const fn new(text: &'static str) -> Self {
        Self { text, reply: AtomicPtr::new(ptr::null_mut()) }
    }
}

/// A whole reply that is sent later.
pub trait Deferred: Any {
    fn send(&self, out: &dyn Reply);
    /// Roughly the bytes that it takes to send.
    fn weight(&self) -> usize;
}

pub enum Value {
    Nil,
    Int(i64),
    Simple(&'static CStr),
    Text(&'static str),
    Bytes(Box<[u8]>),
    Error(Error),
    Array(Vec<Value>),
    Map(Vec<(&'static str, Value)>),
}

impl Value {
    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl Deferred for Value {
    fn send(&self, out: &dyn Reply) {
        match self {
            Self::Nil => out.nil(),
            Self::Int(number) => out.int(*number),
            Self::Simple(text) => out.simple(text),
            Self::Text(text) => out.bytes(text.as_bytes()),
            Self::Bytes(bytes) => out.bytes(bytes),
            Self::Error(error) => out.error(error),
            Self::Array(items) => {
                out.array(items.len());
                items.iter().for_each(|item| item.send(out));
            }
            Self::Map(fields) => {
                out.map(fields.len());
                for (name, value) in fields {
                    out.bytes(name.as_bytes());
                    value.send(out);
                }
            }
        }
    }

    fn weight(&self) -> usize {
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
