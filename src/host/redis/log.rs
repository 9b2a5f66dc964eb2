//! The server's log, which any thread may write to.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::ffi::DETACHED;

pub fn log_warning(message: &str) {
    // SAFETY: the detached context is live or null.
    unsafe { log_to(DETACHED.load(Relaxed), &CString::new(message).unwrap_or_default()) }
}

/// # Safety
/// `ctx` is live or null.
pub(super) unsafe fn log_to(ctx: *mut raw::RedisModuleCtx, message: &CStr) {
    // SAFETY: the message is passed as data, not as a format.
    unsafe { api!(RedisModule_Log(ctx, c"warning".as_ptr(), c"%s".as_ptr(), message.as_ptr())) }
}
