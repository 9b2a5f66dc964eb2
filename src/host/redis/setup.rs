//! The moment of loading, in which the module registers what it offers.

use std::any::Any;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::Mutex;

use redis_module::raw;

use crate::error::{Error, Result};

/// Exists only during the load. The file for each kind of thing adds the method that registers it.
pub struct Setup<M> {
    pub(super) ctx: *mut raw::RedisModuleCtx,
    pub(super) module: PhantomData<M>,
}

impl<M> Setup<M> {
    /// Gives a value the life of the process, as the server keeps pointers to it. A load that fails
    /// leaves a few kilobytes behind that way.
    pub(super) fn keep<T: Any>(&self, value: T) -> &'static T {
        /// So that a leak checker can find them.
        static KEPT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let kept = Box::leak(Box::new(value));
        KEPT.lock().into_iter().for_each(|mut all| all.push((&raw const *kept).addr()));
        kept
    }
}

pub(super) fn check(succeeded: bool, name: &CStr) -> Result {
    if succeeded {
        Ok(())
    } else {
        Err(Error::new(format!("the server refused {}", name.to_string_lossy())))
    }
}
