//! A command's keys and arguments, as the server's ACLs, cluster and `COMMAND DOCS` need them.

use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use redis_module::raw;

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

    pub(super) fn describe(&self) -> raw::RedisModuleCommandKeySpec {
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
    pub(super) fn least(&self) -> c_int {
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

    pub(super) fn varies(&self) -> bool {
        self.flags != 0 || !self.parts.is_empty()
    }
}

/// Builds the server's zero-terminated arrays of arguments, and keeps them alive for one call.
pub(super) struct ArgLists {
    lists: Vec<Vec<raw::RedisModuleCommandArg>>,
    key_specs: c_int,
    keys_seen: c_int,
}

impl ArgLists {
    pub fn new(key_specs: usize) -> Self {
        Self { lists: vec![], key_specs: key_specs as c_int, keys_seen: 0 }
    }

    pub fn describe(&mut self, args: &[Arg]) -> *mut raw::RedisModuleCommandArg {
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
