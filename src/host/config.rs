//! Settings, which the server shows as `cache.<name>` in `CONFIG` and redis.conf.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleString};

use super::callback::under_lock;
use super::context::Ctx;
use super::ffi::{ERR, OK};
use super::global::Global;
use super::setup::Setup;
use super::string::{OwnedStr, Str};
use crate::error::Result;

pub struct Number {
    name: &'static CStr,
    default: i64,
    range: RangeInclusive<i64>,
    flags: u32,
    value: AtomicI64,
}

impl Number {
    pub const fn new(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self { name, default, range, flags: 0, value: AtomicI64::new(default) }
    }

    /// A size, which may be given as `512mb`.
    pub const fn bytes(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self { flags: raw::REDISMODULE_CONFIG_MEMORY, ..Self::new(name, default, range) }
    }

    #[inline]
    pub fn get(&self) -> i64 {
        self.value.load(Relaxed)
    }
}

/// `yes` or `no`, the default.
pub struct Flag {
    name: &'static CStr,
    /// Without this, the setting can only be given at load.
    apply: Option<fn(&Ctx, bool)>,
    value: AtomicBool,
}

impl Flag {
    pub const fn new(name: &'static CStr, apply: Option<fn(&Ctx, bool)>) -> Self {
        Self { name, apply, value: AtomicBool::new(false) }
    }

    pub fn get(&self) -> bool {
        self.value.load(Relaxed)
    }

    /// Puts the value into effect, which the server does by itself only for `CONFIG SET`.
    pub fn apply(&self, ctx: &Ctx) {
        if let Some(apply) = self.apply {
            apply(ctx, self.get());
        }
    }
}

/// Text that stands for a `T`. `CONFIG SET` parses all of its settings before it applies any.
pub struct Text<T> {
    name: &'static CStr,
    default: &'static CStr,
    parse: fn(&[u8]) -> Result<T>,
    apply: fn(&T),
    value: Global<Option<(OwnedStr, T)>>,
}

impl<T> Text<T> {
    pub const fn new(
        name: &'static CStr,
        default: &'static CStr,
        parse: fn(&[u8]) -> Result<T>,
        apply: fn(&T),
    ) -> Self {
        Self { name, default, parse, apply, value: Global::new(None) }
    }

    pub fn with<R>(&self, body: impl FnOnce(&T) -> R) -> R {
        self.value.with(|value| body(&value.as_ref().expect("the settings are loaded").1))
    }

    /// As [`Flag::apply`].
    pub fn apply(&self) {
        self.with(self.apply);
    }

    fn set(&self, text: &[u8]) -> Result {
        let parsed = (self.parse)(text)?;
        self.value.with(|value| *value = Some((OwnedStr::new(text), parsed)));
        Ok(())
    }
}

fn as_data<T>(setting: &'static T) -> *mut c_void {
    ptr::from_ref(setting).cast_mut().cast()
}

/// # Safety
/// `data` came from [`as_data`] for the same `T`.
unsafe fn setting<T>(data: *mut c_void) -> &'static T {
    // SAFETY: guaranteed by the caller.
    unsafe { &*data.cast() }
}

type Message = *mut *mut RedisModuleString;

impl Setup<'_> {
    pub fn number(&mut self, number: &'static Number) -> Result {
        unsafe extern "C" fn get(_: *const c_char, data: *mut c_void) -> i64 {
            // SAFETY: the server hands back what was registered. So too in the callbacks below.
            unsafe { setting::<Number>(data) }.get()
        }
        unsafe extern "C" fn set(
            _: *const c_char,
            value: i64,
            data: *mut c_void,
            _: Message,
        ) -> c_int {
            // SAFETY: as in `get`.
            unsafe { setting::<Number>(data) }.value.store(value, Relaxed);
            OK
        }
        let Number { name, default, ref range, flags, .. } = *number;
        let (min, max, data) = (*range.start(), *range.end(), as_data(number));
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterNumericConfig(
                self.ctx.raw,
                name.as_ptr(),
                default,
                flags,
                min,
                max,
                Some(get),
                Some(set),
                None,
                data
            ))
        };
        Self::check(status == OK, name)
    }

    pub fn flag(&mut self, flag: &'static Flag) -> Result {
        unsafe extern "C" fn get(_: *const c_char, data: *mut c_void) -> c_int {
            // SAFETY: as for a number.
            unsafe { setting::<Flag>(data) }.get().into()
        }
        unsafe extern "C" fn set(
            _: *const c_char,
            value: c_int,
            data: *mut c_void,
            _: Message,
        ) -> c_int {
            // SAFETY: as for a number.
            unsafe { setting::<Flag>(data) }.value.store(value != 0, Relaxed);
            OK
        }
        unsafe extern "C" fn apply(
            ctx: *mut raw::RedisModuleCtx,
            data: *mut c_void,
            _: Message,
        ) -> c_int {
            // SAFETY: as for a number; the context is live.
            unsafe { under_lock(|| setting::<Flag>(data).apply(&Ctx::from_raw(ctx))) }
                .map_or(ERR, |()| OK)
        }
        let flags = if flag.apply.is_some() { 0 } else { raw::REDISMODULE_CONFIG_IMMUTABLE };
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterBoolConfig(
                self.ctx.raw,
                flag.name.as_ptr(),
                0,
                flags,
                Some(get),
                Some(set),
                Some(apply),
                as_data(flag)
            ))
        };
        Self::check(status == OK, flag.name)
    }

    pub fn text<T>(&mut self, text: &'static Text<T>) -> Result {
        unsafe extern "C" fn get<T: 'static>(
            _: *const c_char,
            data: *mut c_void,
        ) -> *mut RedisModuleString {
            let raw = |value: &mut Option<(OwnedStr, T)>| value.as_ref().map(|value| value.0.raw());
            // SAFETY: as for a number. The server copies the string at once.
            unsafe { under_lock(|| setting::<Text<T>>(data).value.with(raw)) }
                .flatten()
                .unwrap_or_default()
        }
        unsafe extern "C" fn set<T: 'static>(
            _: *const c_char,
            value: *mut RedisModuleString,
            data: *mut c_void,
            message: Message,
        ) -> c_int {
            // SAFETY: as for a number; the value is live.
            let stored = unsafe {
                under_lock(|| setting::<Text<T>>(data).set(Str::from_raw(value).bytes()))
            };
            if let Some(Err(error)) = &stored {
                // SAFETY: the server takes the message over. It adds the error code itself.
                unsafe { *message = OwnedStr::new(error.cause().as_bytes()).into_raw() };
            }
            if stored == Some(Ok(())) { OK } else { ERR }
        }
        unsafe extern "C" fn apply<T: 'static>(
            _: *mut raw::RedisModuleCtx,
            data: *mut c_void,
            _: Message,
        ) -> c_int {
            // SAFETY: as for a number.
            unsafe { under_lock(|| setting::<Text<T>>(data).apply()) }.map_or(ERR, |()| OK)
        }
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterStringConfig(
                self.ctx.raw,
                text.name.as_ptr(),
                text.default.as_ptr(),
                0,
                Some(get::<T>),
                Some(set::<T>),
                Some(apply::<T>),
                as_data(text)
            ))
        };
        Self::check(status == OK, text.name)
    }

    /// Takes the values given in redis.conf or to `MODULE LOADEX`.
    pub fn load_settings(&mut self) -> Result {
        // SAFETY: the context is that of the load.
        Self::check(
            unsafe { api!(RedisModule_LoadConfigs(self.ctx.raw)) } == OK,
            c"the given settings",
        )
    }
}
