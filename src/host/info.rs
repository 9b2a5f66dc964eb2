//! The module's section of `INFO`.

use std::ffi::{CString, c_int};

use redis_module::raw;

use super::callback::under_lock;
use super::ffi::OK;
use super::global::Global;
use super::setup::Setup;
use crate::error::Result;

pub struct Info(*mut raw::RedisModuleInfoCtx);

impl Info {
    /// Adds `cache_<name>`. Only numbers go in, so no user's bytes can break the format.
    pub fn field(&mut self, name: &str, value: u64) {
        let name = CString::new(name).expect("no NUL");
        // SAFETY: the context is live, and the server copies the name.
        unsafe { api!(RedisModule_InfoAddFieldULongLong(self.0, name.as_ptr(), value)) };
    }
}

static REPORTER: Global<fn(&mut Info)> = Global::new(|_| {});

impl Setup<'_> {
    pub fn info(&mut self, reporter: fn(&mut Info)) -> Result {
        REPORTER.with(|current| *current = reporter);
        // SAFETY: the context is live.
        Self::check(
            unsafe { api!(RedisModule_RegisterInfoFunc(self.ctx.raw, Some(report))) } == OK,
            c"INFO",
        )
    }
}

unsafe extern "C" fn report(ctx: *mut raw::RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash report may come from any thread, at any moment.
    // SAFETY: the context is live. An empty name gives the section the module's own.
    if for_crash_report == 0 && unsafe { api!(RedisModule_InfoAddSection(ctx, c"".as_ptr())) } == OK
    {
        // SAFETY: otherwise this is a command or a call, under the server's lock.
        unsafe { under_lock(|| REPORTER.with(|reporter| *reporter)(&mut Info(ctx))) };
    }
}
