//! Ties a Rust type to the server's handle for it, so that a value is never read as another type.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

/// A type that keys can hold. A value is dropped on whichever thread the server likes, hence `Send`.
pub trait Registered: Sized + Send + 'static {
    fn registration() -> &'static Registration<Self>;
}

pub struct Registration<T>(AtomicPtr<raw::RedisModuleType>, PhantomData<fn(T) -> T>);

impl<T> Registration<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(super) fn set(&self, handle: *mut raw::RedisModuleType) {
        self.0.store(handle, Relaxed);
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut raw::RedisModuleType {
        let handle = self.0.load(Relaxed);
        assert!(!handle.is_null(), "the type is registered");
        handle
    }

    #[inline]
    pub(super) fn is(&self, other: *mut raw::RedisModuleType) -> bool {
        !other.is_null() && other == self.0.load(Relaxed)
    }
}
