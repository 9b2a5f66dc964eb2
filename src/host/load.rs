//! The module's entry point, and its log.

use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

use super::{Ctx, ERR, OK, shielded};
use crate::error::{Error, Result};

const NAME: &CStr = c"cache";
/// `MODULE LIST` shows major * 10000 + minor * 100 + patch.
const VERSION: c_int = decimal(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
    + decimal(env!("CARGO_PKG_VERSION_MINOR")) * 100
    + decimal(env!("CARGO_PKG_VERSION_PATCH"));
const OLDEST_SERVER: c_int = 0x07_00_00;
/// Valkey refuses `CLUSTER MIGRATESLOTS` unless every module sets this. Redis has no such option.
const VALKEY_HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

const fn decimal(text: &str) -> c_int {
    let Ok(number) = c_int::from_str_radix(text, 10) else { panic!("a version is decimal") };
    number
}

/// A context that outlives every call, for logs and timers where the server passes none.
static DETACHED: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());

pub(super) fn detached() -> *mut raw::RedisModuleCtx {
    DETACHED.load(Relaxed)
}

/// Registers what the module offers. It exists only during the load.
pub struct Setup<'call> {
    pub ctx: Ctx<'call>,
}

impl Setup<'_> {
    pub(super) fn check(succeeded: bool, name: &CStr) -> Result {
        if succeeded {
            Ok(())
        } else {
            Err(Error::new(format!("the server refused {}", name.to_string_lossy())))
        }
    }
}

pub fn log_warning(message: &str) {
    log_to(detached(), &CString::new(message).unwrap_or_default());
}

fn log_to(ctx: *mut raw::RedisModuleCtx, message: &CStr) {
    // SAFETY: the context is live or null, and the message is passed as data, not as a format.
    unsafe { api!(RedisModule_Log(ctx, c"warning".as_ptr(), c"%s".as_ptr(), message.as_ptr())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    ctx: *mut raw::RedisModuleCtx,
    _argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the context is live, and nothing else is called before the API has been bound.
    let server = unsafe {
        if raw::Export_RedisModule_Init(
            ctx,
            NAME.as_ptr(),
            VERSION,
            raw::REDISMODULE_APIVER_1 as c_int,
        ) != OK
        {
            return ERR;
        }
        raw::RedisModule_GetServerVersion.map_or(0, |version| version())
    };
    if server < OLDEST_SERVER {
        log_to(ctx, c"Cacheguard needs Redis 7.0 or later, or Valkey");
        return ERR;
    }
    if argc > 0 {
        log_to(
            ctx,
            c"Cacheguard takes no arguments: give its settings as cache.<name> in redis.conf",
        );
        return ERR;
    }
    let mut options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED;
    // SAFETY: the context is live for this call.
    let mut setup = unsafe {
        if Ctx::from_raw(ctx).server_info(c"server", c"valkey_version").is_some() {
            options |= VALKEY_HANDLE_ATOMIC_SLOT_MIGRATION;
        }
        api!(RedisModule_SetModuleOptions(ctx, options as c_int));
        DETACHED.store(api!(RedisModule_GetDetachedThreadSafeContext(ctx)), Relaxed);
        Setup { ctx: Ctx::from_raw(ctx) }
    };
    std::panic::set_hook(Box::new(|panic| log_warning(&panic.to_string())));
    match shielded(|| crate::load(&mut setup)) {
        Some(Ok(())) => return OK,
        Some(Err(error)) => log_warning(&format!("Cacheguard cannot load: {error}")),
        None => {}
    }
    // SAFETY: nothing that uses the context is left after a failed load.
    unsafe { api!(RedisModule_FreeThreadSafeContext(DETACHED.swap(ptr::null_mut(), Relaxed))) };
    ERR
}
