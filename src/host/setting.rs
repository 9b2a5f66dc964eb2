//! Settings, which the server shows as `cache.<name>` in `CONFIG` and redis.conf. It tells of a
//! change by [`Event::ConfigChanged`](super::Event::ConfigChanged).

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ops::RangeInclusive;

use crate::error::Result;

pub struct Number {
    pub(super) name: &'static CStr,
    pub(super) range: RangeInclusive<i64>,
    pub(super) is_size: bool,
    value: Cell<i64>,
}

impl Number {
    pub fn new(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self { name, range, is_size: false, value: default.into() }
    }

    /// A size, which may be given as `512mb`.
    pub fn bytes(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self { is_size: true, ..Self::new(name, default, range) }
    }

    #[inline]
    pub fn get(&self) -> i64 {
        self.value.get()
    }

    pub fn set(&self, value: i64) {
        self.value.set(value);
    }
}

/// `yes` or `no`.
pub struct Flag {
    pub(super) name: &'static CStr,
    pub(super) is_fixed: bool,
    value: Cell<bool>,
}

impl Flag {
    pub fn new(name: &'static CStr, default: bool) -> Self {
        Self { name, is_fixed: false, value: default.into() }
    }

    /// It can only be given at load.
    pub fn fixed(self) -> Self {
        Self { is_fixed: true, ..self }
    }

    #[inline]
    pub fn get(&self) -> bool {
        self.value.get()
    }

    pub fn set(&self, value: bool) {
        self.value.set(value);
    }
}

/// Text that stands for a `T`.
pub struct Text<T> {
    pub(super) name: &'static CStr,
    pub(super) default: &'static CStr,
    parse: fn(&[u8]) -> Result<T>,
    value: RefCell<T>,
}

impl<T> Text<T> {
    pub fn new(name: &'static CStr, default: &'static CStr, parse: fn(&[u8]) -> Result<T>) -> Self {
        let value = parse(default.to_bytes()).expect("a valid default").into();
        Self { name, default, parse, value }
    }

    pub fn with<R>(&self, body: impl FnOnce(&T) -> R) -> R {
        body(&self.value.borrow())
    }

    pub fn set(&self, text: &[u8]) -> Result {
        (self.parse)(text).map(|value| *self.value.borrow_mut() = value)
    }
}
