//! Registers settings.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleString};

use super::ffi::{ERR, OK};
use super::setup::{Setup, check};
use super::string::{RedisString, bytes_of};
use crate::error::Result;
use crate::host::{Flag, Number, Text, catch};

fn as_data<T>(setting: &'static T) -> *mut c_void {
    ptr::from_ref(setting).cast_mut().cast()
}

/// # Safety
/// `data` came from [`as_data`] for the same `T`, and this thread holds the server's lock.
unsafe fn setting<T>(data: *mut c_void) -> &'static T {
    // SAFETY: guaranteed by the caller.
    unsafe { &*data.cast() }
}

type Name = *const c_char;
type Message = *mut *mut RedisModuleString;
/// A setting, and its value as it was typed.
type Typed<T> = (&'static Text<T>, Cell<RedisString>);

impl<M> Setup<M> {
    pub fn number(&mut self, number: &'static Number) -> Result {
        unsafe extern "C" fn get(_: Name, data: *mut c_void) -> i64 {
            // SAFETY: the server hands back what was registered. So too in the callbacks below.
            unsafe { setting::<Number>(data) }.get()
        }
        unsafe extern "C" fn set(_: Name, value: i64, data: *mut c_void, _: Message) -> c_int {
            // SAFETY: as in `get`.
            unsafe { setting::<Number>(data) }.set(value);
            OK
        }
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterNumericConfig(
                self.ctx,
                number.name.as_ptr(),
                number.get(),
                if number.is_size { raw::REDISMODULE_CONFIG_MEMORY } else { 0 },
                *number.range.start(),
                *number.range.end(),
                Some(get),
                Some(set),
                None,
                as_data(number)
            ))
        };
        check(status == OK, number.name)
    }

    pub fn flag(&mut self, flag: &'static Flag) -> Result {
        unsafe extern "C" fn get(_: Name, data: *mut c_void) -> c_int {
            // SAFETY: as for a number.
            unsafe { setting::<Flag>(data) }.get().into()
        }
        unsafe extern "C" fn set(_: Name, value: c_int, data: *mut c_void, _: Message) -> c_int {
            // SAFETY: as for a number.
            unsafe { setting::<Flag>(data) }.set(value != 0);
            OK
        }
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterBoolConfig(
                self.ctx,
                flag.name.as_ptr(),
                flag.get().into(),
                if flag.is_fixed { raw::REDISMODULE_CONFIG_IMMUTABLE } else { 0 },
                Some(get),
                Some(set),
                None,
                as_data(flag)
            ))
        };
        check(status == OK, flag.name)
    }

    pub fn text<T>(&mut self, text: &'static Text<T>) -> Result {
        unsafe extern "C" fn get<T: 'static>(_: Name, data: *mut c_void) -> *mut RedisModuleString {
            // SAFETY: as for a number. The server copies the string at once.
            unsafe { (*setting::<Typed<T>>(data).1.as_ptr()).raw() }
        }
        unsafe extern "C" fn set<T: 'static>(
            _: Name,
            value: *mut RedisModuleString,
            data: *mut c_void,
            message: Message,
        ) -> c_int {
            // SAFETY: as for a number; the value is live.
            let ((text, typed), value) = unsafe { (setting::<Typed<T>>(data), bytes_of(value)) };
            let stored = catch(|| text.set(value).map(|()| typed.set(RedisString::new(value))));
            if let Some(Err(error)) = &stored {
                // SAFETY: the server takes the message over. It adds the error code itself.
                unsafe { *message = RedisString::new(error.cause().as_bytes()).into_raw() };
            }
            if stored == Some(Ok(())) { OK } else { ERR }
        }
        let typed: Typed<T> = (text, RedisString::new(text.default.to_bytes()).into());
        // SAFETY: the setting is static.
        let status = unsafe {
            api!(RedisModule_RegisterStringConfig(
                self.ctx,
                text.name.as_ptr(),
                text.default.as_ptr(),
                0,
                Some(get::<T>),
                Some(set::<T>),
                None,
                as_data(self.keep(typed))
            ))
        };
        check(status == OK, text.name)
    }

    /// Takes the values given in redis.conf or to `MODULE LOADEX`.
    pub fn load_settings(&mut self) -> Result {
        // SAFETY: the context is that of the load.
        check(unsafe { api!(RedisModule_LoadConfigs(self.ctx)) } == OK, c"the given settings")
    }
}
