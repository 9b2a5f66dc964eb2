//! A command filter that renames `GET`, and exists only while that is wanted.

use std::ptr;
use std::sync::OnceLock;

use redis_module::raw;

use super::callback::catch;
use super::context::Ctx;
use super::global::Global;
use super::string::{OwnedStr, Str};

static FILTER: Global<*mut raw::RedisModuleCommandFilter> = Global::new(ptr::null_mut());

static TARGET: OnceLock<&str> = OnceLock::new();

/// Starts or stops turning `GET key` into `target key`. The first target given is the one for good.
pub fn redirect_get(ctx: &Ctx, target: &'static str, on: bool) {
    TARGET.get_or_init(|| target);
    // SAFETY: the context is live, and the filter is unregistered at most once.
    FILTER.with(|filter| unsafe {
        if on && filter.is_null() {
            *filter = api!(RedisModule_RegisterCommandFilter(ctx.raw, Some(rewrite), 0));
        } else if !on && !filter.is_null() {
            api!(RedisModule_UnregisterCommandFilter(ctx.raw, std::mem::take(filter)));
        }
    });
}

unsafe extern "C" fn rewrite(command: *mut raw::RedisModuleCommandFilterCtx) {
    // SAFETY: the command is live, and the server takes over the new name.
    catch(|| unsafe {
        if api!(RedisModule_CommandFilterArgsCount(command)) == 2
            && Str::from_raw(api!(RedisModule_CommandFilterArgGet(command, 0)))
                .bytes()
                .eq_ignore_ascii_case(b"GET")
            && let Some(target) = TARGET.get()
        {
            api!(RedisModule_CommandFilterArgReplace(
                command,
                0,
                OwnedStr::new(target.as_bytes()).into_raw()
            ));
        }
    });
}
