//! `INFO`: reading the server's sections, and adding the module's.

use std::ffi::{CStr, CString, c_int};

use redis_module::raw;

use super::enter::enter;
use super::ffi::{OK, detached};
use super::setup::{Setup, check};
use crate::error::Result;
use crate::host::{Module, Section};

/// Renders a section once, and lends `body` a way to read its fields.
pub(super) fn with_section<T>(
    section: Section,
    body: impl FnOnce(&dyn Fn(&CStr) -> Option<String>) -> T,
) -> T {
    let section = match section {
        Section::Server => c"server",
        Section::Memory => c"memory",
        Section::Persistence => c"persistence",
        Section::Stats => c"stats",
        Section::Replication => c"replication",
        Section::Keyspace => c"keyspace",
    };
    // SAFETY: a field's text is copied before the section is freed.
    unsafe {
        let info = api!(RedisModule_GetServerInfo(detached(), section.as_ptr()));
        let result = body(&|field| {
            let text = api!(RedisModule_ServerInfoGetFieldC(info, field.as_ptr()));
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        });
        api!(RedisModule_FreeServerInfo(detached(), info));
        result
    }
}

impl<M: Module> Setup<M> {
    pub(super) fn info(&mut self) -> Result {
        // SAFETY: the context is live.
        check(
            unsafe { api!(RedisModule_RegisterInfoFunc(self.ctx, Some(report::<M>))) } == OK,
            c"INFO",
        )
    }
}

unsafe extern "C" fn report<M: Module>(ctx: *mut raw::RedisModuleInfoCtx, for_crash_report: c_int) {
    // SAFETY: the context is live, and the server copies each name. A crash report may come from any
    // thread, but anything else is a command or a call, under the server's lock.
    unsafe {
        // An empty name gives the section the module's own.
        if for_crash_report == 0 && api!(RedisModule_InfoAddSection(ctx, c"".as_ptr())) == OK {
            enter(|module: &M| {
                module.report(&mut |name, value| {
                    let name = CString::new(name).expect("no NUL");
                    api!(RedisModule_InfoAddFieldULongLong(ctx, name.as_ptr(), value));
                });
            });
        }
    }
}
