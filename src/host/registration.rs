//! Where callbacks find what the load has made: the module, and the server's handle for each type.
//! Both are typed, so that a value is never read as another type.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub struct Instance<M>(pub(super) AtomicPtr<M>);

impl<M> Instance<M> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }
}

/// A type that keys can hold. A value is dropped on whichever thread the server likes, hence `Send`.
pub trait Registered: Sized + Send + 'static {
    fn registration() -> &'static Registration<Self>;
}

pub struct Registration<T>(AtomicPtr<c_void>, PhantomData<fn(T) -> T>);

impl<T> Registration<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(super) fn set(&self, handle: *mut c_void) {
        self.0.store(handle, Relaxed);
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut c_void {
        let handle = self.0.load(Relaxed);
        assert!(!handle.is_null(), "the type is registered");
        handle
    }

    #[inline]
    pub(super) fn is(&self, other: *mut c_void) -> bool {
        !other.is_null() && other == self.0.load(Relaxed)
    }
}
