//! A command filter, which exists only while it is wanted.

use std::cell::Cell;
use std::ffi::c_int;

use redis_module::raw;

use super::enter::enter;
use super::ffi::detached;
use super::string::{RedisString, bytes_of};
use crate::host::{Incoming, Module};

#[derive(Default)]
pub(super) struct Filter(Cell<*mut raw::RedisModuleCommandFilter>);

impl Filter {
    pub fn switch<M: Module>(&self, on: bool) {
        // SAFETY: the context is static, and the filter is unregistered at most once.
        unsafe {
            if on && self.0.get().is_null() {
                self.0.set(api!(RedisModule_RegisterCommandFilter(detached(), Some(see::<M>), 0)));
            } else if !on && !self.0.get().is_null() {
                api!(RedisModule_UnregisterCommandFilter(detached(), self.0.take()));
            }
        }
    }
}

struct Command(*mut raw::RedisModuleCommandFilterCtx, Option<&'static [u8]>);

impl Incoming for Command {
    #[inline(always)]
    fn arg(&self, position: usize) -> Option<&[u8]> {
        // SAFETY: the command is live, and the server checks the position.
        unsafe {
            let arg = api!(RedisModule_CommandFilterArgGet(self.0, position as c_int));
            (!arg.is_null()).then(|| bytes_of(arg))
        }
    }

    fn rename(&mut self, name: &'static [u8]) {
        self.1 = Some(name);
    }
}

unsafe extern "C" fn see<M: Module>(command: *mut raw::RedisModuleCommandFilterCtx) {
    #[inline(never)]
    unsafe extern "C" fn look<M: Module>(
        command: *mut raw::RedisModuleCommandFilterCtx,
        name: *const u8,
        len: usize,
    ) {
        let mut command = Command(command, None);
        // SAFETY: the server holds its lock, and takes over the new name once the old one is unused.
        unsafe {
            enter(|module: &M| {
                module.on_command(std::slice::from_raw_parts(name, len), &mut command)
            });
            if let Some(name) = command.1 {
                api!(RedisModule_CommandFilterArgReplace(
                    command.0,
                    0,
                    RedisString::new(name).into_raw()
                ));
            }
        }
    }
    // SAFETY: the command is live, and has a name.
    unsafe {
        let name = bytes_of(api!(RedisModule_CommandFilterArgGet(command, 0)));
        if M::wants_command(name) {
            look::<M>(command, name.as_ptr(), name.len());
        }
    }
}
