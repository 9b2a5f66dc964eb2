//! Describes a command once, and registers its arity, flags, keys, ACL categories and docs from that.

use std::ffi::{CStr, CString, c_int};
use std::{mem, ptr};

use redis_module::raw;

use super::{Ctx, OK, Setup, Str, shielded};
use crate::error::{Error, Result};

/// A command's arguments, starting with its name. The server has checked the arity.
pub type Argv<'a> = &'a [&'a Str];

pub struct Command {
    pub name: &'static CStr,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub access: Access,
    /// Takes constant or logarithmic time.
    pub fast: bool,
    /// One for each [`Arg::key`], in order.
    pub keys: &'static [KeySpec],
    pub args: &'static [Arg],
    pub handler: Handler,
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Runs on replicas, and is tracked for client-side caching.
    Read,
    /// Runs when memory is full; the handler decides what it may still do.
    Write,
    /// Refused when memory is full.
    Grow,
    /// For the replication link and the AOF only.
    Internal,
}

/// Where keys stand among the arguments, and the ACL permission that they need.
#[derive(Clone, Copy)]
pub struct KeySpec {
    flags: u32,
    first: c_int,
    /// Relative to `first`, or if negative to the end.
    last: c_int,
    step: c_int,
}

impl KeySpec {
    const fn at(first: c_int, flags: u32) -> Self {
        Self { flags, first, last: 0, step: 1 }
    }

    pub const fn read(position: c_int) -> Self {
        Self::at(position, raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS)
    }

    /// Changes the key without revealing its data.
    pub const fn write(position: c_int) -> Self {
        Self::at(position, raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE)
    }

    pub const fn read_write(position: c_int) -> Self {
        Self::at(position, Self::write(position).flags | raw::REDISMODULE_CMD_KEY_ACCESS)
    }

    /// Repeats every `step` arguments to the end.
    pub const fn every(self, step: c_int) -> Self {
        Self { last: -step, step, ..self }
    }

    fn describe(&self) -> raw::RedisModuleCommandKeySpec {
        // SAFETY: all zeroes is a valid key spec.
        let mut spec: raw::RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
        spec.flags = self.flags.into();
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = self.first;
        spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        spec.fk.range.lastkey = self.last;
        spec.fk.range.keystep = self.step;
        spec
    }
}

/// An argument, as `COMMAND DOCS` and redis-cli's hints show it.
#[derive(Clone, Copy)]
pub struct Arg {
    name: &'static CStr,
    kind: raw::RedisModuleCommandArgType,
    keyword: Option<&'static CStr>,
    flags: u32,
    parts: &'static [Arg],
}

impl Arg {
    const KEY: u32 = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY;
    const FLAG: u32 = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN;
    const ONE_OF: u32 = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF;
    const BLOCK: u32 = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK;

    const fn new(name: &'static CStr, kind: u32) -> Self {
        Self { name, kind, keyword: None, flags: 0, parts: &[] }
    }

    pub const fn key(name: &'static CStr) -> Self {
        Self::new(name, Self::KEY)
    }

    pub const fn text(name: &'static CStr) -> Self {
        Self::new(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING)
    }

    pub const fn integer(name: &'static CStr) -> Self {
        Self::new(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER)
    }

    /// A keyword with no value.
    pub const fn flag(keyword: &'static CStr) -> Self {
        Self::new(keyword, Self::FLAG).after(keyword)
    }

    pub const fn one_of(name: &'static CStr, parts: &'static [Arg]) -> Self {
        Self { parts, ..Self::new(name, Self::ONE_OF) }
    }

    pub const fn block(name: &'static CStr, parts: &'static [Arg]) -> Self {
        Self { parts, ..Self::new(name, Self::BLOCK) }
    }

    pub const fn after(self, keyword: &'static CStr) -> Self {
        Self { keyword: Some(keyword), ..self }
    }

    pub const fn optional(self) -> Self {
        Self { flags: self.flags | raw::REDISMODULE_CMD_ARG_OPTIONAL, ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { flags: self.flags | raw::REDISMODULE_CMD_ARG_MULTIPLE, ..self }
    }

    /// The fewest words that it takes.
    fn least(&self) -> c_int {
        let parts = self.parts.iter().map(Self::least);
        let own = match self.kind {
            _ if self.flags & raw::REDISMODULE_CMD_ARG_OPTIONAL != 0 => return 0,
            Self::FLAG => 0,
            Self::ONE_OF => parts.min().unwrap_or(0),
            Self::BLOCK => parts.sum(),
            _ => 1,
        };
        own + c_int::from(self.keyword.is_some())
    }

    fn varies(&self) -> bool {
        self.flags != 0 || !self.parts.is_empty()
    }
}

/// Builds the server's zero-terminated arrays of arguments, and keeps them alive for one call.
struct ArgLists {
    lists: Vec<Vec<raw::RedisModuleCommandArg>>,
    key_specs: c_int,
    keys_seen: c_int,
}

impl ArgLists {
    fn describe(&mut self, args: &[Arg]) -> *mut raw::RedisModuleCommandArg {
        if args.is_empty() {
            return ptr::null_mut();
        }
        // SAFETY: all zeroes is a valid argument, and the one that ends a list.
        let blank: raw::RedisModuleCommandArg = unsafe { mem::zeroed() };
        let describe = |arg: &Arg| {
            self.keys_seen += c_int::from(arg.kind == Arg::KEY);
            raw::RedisModuleCommandArg {
                name: arg.name.as_ptr(),
                type_: arg.kind,
                key_spec_index: if arg.kind == Arg::KEY {
                    self.keys_seen.min(self.key_specs) - 1
                } else {
                    -1
                },
                token: arg.keyword.map_or(ptr::null(), CStr::as_ptr),
                flags: arg.flags as c_int,
                subargs: self.describe(arg.parts),
                ..blank
            }
        };
        let mut list: Vec<_> = args.iter().map(describe).chain([blank]).collect();
        let start = list.as_mut_ptr();
        self.lists.push(list);
        start
    }
}

#[derive(Clone, Copy)]
pub struct Handler(raw::RedisModuleCmdFunc);

impl Handler {
    /// Gives a function an entry point of its own, into which it is inlined. An error that it
    /// returns becomes the reply, so it must not have begun one.
    pub const fn of<F: Fn(&mut Ctx, Argv) -> Result + Copy>(_function: F) -> Self {
        const { assert!(size_of::<F>() == 0, "a handler is a plain function") };
        Self(Some(enter::<F>))
    }
}

unsafe extern "C" fn enter<F: Fn(&mut Ctx, Argv) -> Result + Copy>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: `F` has no bytes and `Handler::of` was shown one. The rest is live for this call.
    let (handler, mut ctx, argv) = unsafe {
        (
            mem::zeroed::<F>(),
            Ctx::from_raw(ctx),
            std::slice::from_raw_parts(argv.cast(), argc as usize),
        )
    };
    match shielded(|| handler(&mut ctx, argv)) {
        Some(Ok(())) => {}
        Some(Err(error)) => ctx.reply().error(&error),
        None => ctx
            .reply()
            .error(&Error::new("ERR internal error in the cache module: see the server's log")),
    }
    OK
}

impl Command {
    fn arity(&self) -> c_int {
        let least = 1 + self.args.iter().map(Arg::least).sum::<c_int>();
        if self.args.iter().any(Arg::varies) { -least } else { least }
    }

    /// The command flags and the ACL categories.
    fn flags(&self) -> (CString, CString) {
        let (flags, categories) = match self.access {
            Access::Read => ("readonly", "read"),
            Access::Write => ("write", "write"),
            Access::Grow => ("write deny-oom", "write"),
            Access::Internal => ("write deny-script", "write admin dangerous"),
        };
        let (flag, category) = if self.fast { (" fast", " fast") } else { ("", " slow") };
        let join = |a: &str, b: &str| CString::new([a, b].concat()).expect("no NUL");
        (join(flags, flag), join(categories, category))
    }
}

impl Setup<'_> {
    /// Registers `command` under `name`, which is its own or an alias. Fails if the name is taken.
    pub fn command(&mut self, name: &CStr, command: &Command) -> Result {
        const SINCE: &CStr = c"0.1.0";
        let (flags, categories) = command.flags();
        let version = raw::RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
        };
        // SAFETY: all zeroes is the key spec that ends a list.
        let mut keys: Vec<_> =
            command.keys.iter().map(KeySpec::describe).chain([unsafe { mem::zeroed() }]).collect();
        let mut args =
            ArgLists { lists: vec![], key_specs: command.keys.len() as c_int, keys_seen: 0 };
        let info = raw::RedisModuleCommandInfo {
            version: &version,
            summary: command.summary.as_ptr(),
            complexity: command.complexity.as_ptr(),
            since: SINCE.as_ptr(),
            history: ptr::null_mut(),
            tips: ptr::null(),
            arity: command.arity(),
            key_specs: if command.keys.is_empty() { ptr::null_mut() } else { keys.as_mut_ptr() },
            args: args.describe(command.args),
        };
        // SAFETY: every pointer is live for these calls, and the server copies what it keeps. It
        // derives the first key, last key and step from the key specs.
        let registered = unsafe {
            api!(RedisModule_CreateCommand(
                self.ctx.0,
                name.as_ptr(),
                command.handler.0,
                flags.as_ptr(),
                0,
                0,
                0
            )) == OK
                && {
                    let handle = api!(RedisModule_GetCommand(self.ctx.0, name.as_ptr()));
                    // Redis 7.0 has no way to set categories.
                    api!(RedisModule_SetCommandInfo(handle, &info)) == OK
                        && raw::RedisModule_SetCommandACLCategories
                            .is_none_or(|set| set(handle, categories.as_ptr()) == OK)
                }
        };
        Self::check(registered, name)
    }
}
