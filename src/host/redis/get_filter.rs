//! A command filter that renames `GET`, and exists only while that is wanted.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;

use redis_module::raw;

use super::ffi::detached;
use super::string::{RedisString, bytes_of};
use crate::host::catch;

/// The server gives a filter no data of its own.
static TARGET: OnceLock<&CStr> = OnceLock::new();

#[derive(Default)]
pub(super) struct GetFilter(Cell<*mut raw::RedisModuleCommandFilter>);

impl GetFilter {
    /// The first target given is the one for good.
    pub fn redirect(&self, target: Option<&'static CStr>) {
        // SAFETY: the context is static, and the filter is unregistered at most once.
        unsafe {
            if let Some(target) = target.filter(|_| self.0.get().is_null()) {
                TARGET.get_or_init(|| target);
                self.0.set(api!(RedisModule_RegisterCommandFilter(detached(), Some(rewrite), 0)));
            } else if target.is_none() && !self.0.get().is_null() {
                api!(RedisModule_UnregisterCommandFilter(detached(), self.0.take()));
            }
        }
    }
}

unsafe extern "C" fn rewrite(command: *mut raw::RedisModuleCommandFilterCtx) {
    // SAFETY: the command is live, and the server takes over the new name.
    catch(|| unsafe {
        if api!(RedisModule_CommandFilterArgsCount(command)) == 2
            && bytes_of(api!(RedisModule_CommandFilterArgGet(command, 0)))
                .eq_ignore_ascii_case(b"GET")
            && let Some(target) = TARGET.get()
        {
            let name = RedisString::new(target.to_bytes()).into_raw();
            api!(RedisModule_CommandFilterArgReplace(command, 0, name));
        }
    });
}
