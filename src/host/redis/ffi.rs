//! What every call into the module API needs.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

/// Calls a function of the module API that every supported server has.
macro_rules! api {
    ($function:ident($($arg:expr),* $(,)?)) => {
        redis_module::raw::$function.expect(stringify!($function))($($arg),*)
    };
}

pub const OK: c_int = raw::REDISMODULE_OK as _;
pub const ERR: c_int = raw::REDISMODULE_ERR as _;

/// A context that outlives every call, for logs and timers where the server passes none. It is null
/// unless the module is loaded.
pub static DETACHED: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());

pub fn detached() -> *mut raw::RedisModuleCtx {
    let ctx = DETACHED.load(Relaxed);
    assert!(!ctx.is_null(), "the module is loaded");
    ctx
}
