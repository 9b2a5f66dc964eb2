//! Describes a command once, and registers its arity, flags, keys, ACL categories and docs from that.

use std::ffi::{CStr, CString, c_int};
use std::{mem, ptr};

use redis_module::raw;

use super::arguments::{Arg, ArgLists, KeySpec};
use super::call::Handler;
use super::ffi::OK;
use super::setup::{Setup, check};
use crate::error::Result;

pub struct Command<M> {
    pub name: &'static CStr,
    since: &'static CStr,
    summary: &'static CStr,
    complexity: &'static CStr,
    pub access: Access,
    fast: bool,
    varies: bool,
    keys: &'static [KeySpec],
    args: &'static [Arg],
    handler: Handler<M>,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Runs on replicas, and is tracked for client-side caching.
    Read,
    /// Runs when memory is full; the handler decides what it may still do.
    Write,
    /// Refused when memory is full.
    Grow,
    /// Shows the names of keys, whatever the user's rules for them.
    Admin,
    /// For the replication link and the AOF only.
    Internal,
}

/// An ACL category that the module has added.
#[derive(Clone, Copy)]
pub struct Category(&'static str);

impl<M> Command<M> {
    /// `since` is the release that brought it.
    pub const fn new(
        name: &'static CStr,
        since: &'static CStr,
        access: Access,
        handler: Handler<M>,
    ) -> Self {
        let (summary, complexity, fast, varies) = (c"", c"", false, false);
        Self {
            name,
            since,
            summary,
            complexity,
            access,
            fast,
            varies,
            keys: &[],
            args: &[],
            handler,
        }
    }

    pub const fn summary(self, summary: &'static CStr) -> Self {
        Self { summary, ..self }
    }

    /// Takes constant or logarithmic time.
    pub const fn fast(self, complexity: &'static CStr) -> Self {
        Self { complexity, fast: true, ..self }
    }

    pub const fn slow(self, complexity: &'static CStr) -> Self {
        Self { complexity, ..self }
    }

    /// Its reply depends on the time or on chance, and not only on the keys.
    pub const fn varies(self) -> Self {
        Self { varies: true, ..self }
    }

    /// There is one of `keys` for each [`Arg::key`], in order.
    pub const fn takes(self, keys: &'static [KeySpec], args: &'static [Arg]) -> Self {
        Self { keys, args, ..self }
    }

    fn arity(&self) -> c_int {
        let least = 1 + self.args.iter().map(Arg::least).sum::<c_int>();
        if self.args.iter().any(Arg::varies) { -least } else { least }
    }

    /// The command flags and the ACL categories.
    fn flags(&self, own_categories: &[Category]) -> (CString, CString) {
        let (flags, categories) = match self.access {
            Access::Read => ("readonly", "read"),
            Access::Write => ("write", "write"),
            Access::Grow => ("write deny-oom", "write"),
            Access::Admin => ("admin allow-stale", "admin dangerous"),
            Access::Internal => ("write deny-script", "write admin dangerous"),
        };
        let (flag, category) = if self.fast { (" fast", " fast") } else { ("", " slow") };
        let own: String = own_categories.iter().map(|own| format!(" {}", own.0)).collect();
        let join = |parts: &[&str]| CString::new(parts.concat()).expect("no NUL");
        (join(&[flags, flag]), join(&[categories, category, &own]))
    }
}

impl<M> Setup<M> {
    /// `None` before Redis 7.4, or if the name is taken.
    pub fn category(&mut self, name: &'static str) -> Option<Category> {
        let text = CString::new(name).ok()?;
        // SAFETY: the context is that of the load, and the server copies the name.
        let status = unsafe { raw::RedisModule_AddACLCategory?(self.ctx, text.as_ptr()) };
        (status == OK).then_some(Category(name))
    }

    /// Registers `command` under `name`, which is its own or an alias. Fails if the name is taken.
    pub fn command(
        &mut self,
        name: &CStr,
        command: &Command<M>,
        categories: &[Category],
    ) -> Result {
        let (flags, categories) = command.flags(categories);
        let version = raw::RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
        };
        // SAFETY: all zeroes is the key spec that ends a list.
        let mut keys: Vec<_> =
            command.keys.iter().map(KeySpec::describe).chain([unsafe { mem::zeroed() }]).collect();
        let mut args = ArgLists::new(command.keys.len());
        let info = raw::RedisModuleCommandInfo {
            version: &version,
            summary: command.summary.as_ptr(),
            complexity: command.complexity.as_ptr(),
            since: command.since.as_ptr(),
            history: ptr::null_mut(),
            tips: if command.varies { c"nondeterministic_output".as_ptr() } else { ptr::null() },
            arity: command.arity(),
            key_specs: if command.keys.is_empty() { ptr::null_mut() } else { keys.as_mut_ptr() },
            args: args.describe(command.args),
        };
        // SAFETY: every pointer is live for these calls, and the server copies what it keeps. It
        // derives the first key, last key and step from the key specs.
        let registered = unsafe {
            api!(RedisModule_CreateCommand(
                self.ctx,
                name.as_ptr(),
                command.handler.0,
                flags.as_ptr(),
                0,
                0,
                0
            )) == OK
                && {
                    let handle = api!(RedisModule_GetCommand(self.ctx, name.as_ptr()));
                    // Redis 7.0 has no way to set categories.
                    api!(RedisModule_SetCommandInfo(handle, &info)) == OK
                        && raw::RedisModule_SetCommandACLCategories
                            .is_none_or(|set| set(handle, categories.as_ptr()) == OK)
                }
        };
        check(registered, name)
    }
}
