//! A part of the engine that is lent for a moment at a time. The server may call back into the module
//! whenever a key is opened or changed, so the engine as a whole is only ever shared.

use std::cell::RefCell;

#[derive(Default)]
pub struct Part<T>(RefCell<T>);

impl<T> From<T> for Part<T> {
    fn from(value: T) -> Self {
        Self(value.into())
    }
}

impl<T> Part<T> {
    /// `body` must not use a context.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}
