//! `cache.plain-get`: a command filter that exists only while the setting is on.

use std::ptr;

use redis_module::raw;

use super::{Ctx, Global, OwnedStr, Str, shielded};

static FILTER: Global<*mut raw::RedisModuleCommandFilter> = Global::new(ptr::null_mut());

/// Starts or stops turning `GET key` into `CACHE.VALUE key`.
pub fn redirect_get(ctx: &Ctx, on: bool) {
    // SAFETY: the context is live, and the filter is unregistered at most once.
    FILTER.with(|filter| unsafe {
        if on && filter.is_null() {
            *filter = api!(RedisModule_RegisterCommandFilter(ctx.0, Some(rewrite), 0));
        } else if !on && !filter.is_null() {
            api!(RedisModule_UnregisterCommandFilter(ctx.0, std::mem::take(filter)));
        }
    });
}

unsafe extern "C" fn rewrite(command: *mut raw::RedisModuleCommandFilterCtx) {
    // SAFETY: the command is live, and the server takes over the new name.
    shielded(|| unsafe {
        if api!(RedisModule_CommandFilterArgsCount(command)) == 2
            && Str::from_raw(api!(RedisModule_CommandFilterArgGet(command, 0)))
                .bytes()
                .eq_ignore_ascii_case(b"GET")
        {
            api!(RedisModule_CommandFilterArgReplace(
                command,
                0,
                OwnedStr::new(b"CACHE.VALUE").into_raw()
            ));
        }
    });
}
