//! Open keys. Reading and writing handles are different types, and close when dropped.
//!
//! A handle borrows its context mutably. So no second handle can free the value under the first,
//! and no lookup, notification or call can run another module's code while one is open. The exception
//! is the server's own `new` event, whose handlers must leave the key alone, as under `SET`.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;

use redis_module::raw;

use super::ffi::OK;
use super::packed::Packed;
use super::registration::Registered;
use super::string::Str;
use crate::error::{Error, Result};
use crate::time::{Millis, NEVER};

const NO_EXPIRE: Millis = raw::REDISMODULE_NO_EXPIRE as Millis;
/// A longer value is better shared with the command's argument than copied.
const LONGEST_OVERWRITE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Missing,
    String,
    Other,
}

/// The handle is null when a missing key was opened for reading, which the calls below all allow.
pub struct Key<'a> {
    raw: *mut raw::RedisModuleKey,
    /// Asked once, as nothing but this handle can change it.
    kind: Kind,
    name: PhantomData<&'a Str>,
}

impl<'a> Key<'a> {
    /// # Safety
    /// `ctx` is live, and is used for nothing but replies, for `'a`.
    #[inline]
    pub(super) unsafe fn open(ctx: *mut raw::RedisModuleCtx, name: &'a Str, mode: u32) -> Self {
        // SAFETY: the context and the name outlive the handle.
        let raw = unsafe { api!(RedisModule_OpenKey(ctx, name.raw(), mode as c_int)) };
        // SAFETY: the handle is open or null.
        let kind = match unsafe { api!(RedisModule_KeyType(raw)) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => Kind::Missing,
            raw::REDISMODULE_KEYTYPE_STRING => Kind::String,
            _ => Kind::Other,
        };
        Self { raw, kind, name: PhantomData }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The bytes of a string, in place. The server unpacks an integer or an embedded string the
    /// first time: it has no other way to lend them.
    #[inline]
    pub fn string(&self) -> Option<&[u8]> {
        (self.kind() == Kind::String).then(|| {
            let mut len = 0;
            // SAFETY: only the first call can move the bytes, as this is the only handle. They then
            // stay until the key is changed, which needs this borrow to end.
            unsafe {
                let start =
                    api!(RedisModule_StringDMA(self.raw, &mut len, raw::REDISMODULE_READ as c_int));
                std::slice::from_raw_parts(start.cast(), len)
            }
        })
    }

    /// The length of a string, without unpacking it.
    pub fn string_len(&self) -> usize {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_ValueLength(self.raw)) }
    }

    #[inline]
    fn native_pointer<T: Registered>(&self) -> Option<*mut c_void> {
        if self.kind != Kind::Other {
            return None;
        }
        // SAFETY: the handle is open or null.
        unsafe {
            T::registration()
                .is(api!(RedisModule_ModuleTypeGetType(self.raw)))
                .then(|| api!(RedisModule_ModuleTypeGetValue(self.raw)))
        }
    }

    /// The key's value, if it is of type `T`.
    #[inline]
    pub fn native<T: Registered>(&self) -> Option<&Packed<T>> {
        // SAFETY: the type was checked, and the value stays while this borrow lasts.
        self.native_pointer::<T>().map(|value| unsafe { &*Packed::from_thin(value) })
    }

    /// `None` for a missing key, and `WRONGTYPE` for a key of any type but `T`.
    pub fn expect<T: Registered>(&self) -> Result<Option<&Packed<T>>> {
        match self.native() {
            None if self.kind() != Kind::Missing => Err(Error::wrong_type()),
            found => Ok(found),
        }
    }

    /// The key's database and name. It must exist, or be open for writing.
    pub fn location(&self) -> (i32, &Str) {
        assert!(!self.raw.is_null(), "the key is open");
        // SAFETY: the handle is open, and holds on to its name.
        unsafe {
            let name = Str::from_raw(api!(RedisModule_GetKeyNameFromModuleKey(self.raw)));
            (api!(RedisModule_GetDbIdFromModuleKey(self.raw)), name)
        }
    }

    pub fn expiry(&self) -> Millis {
        if self.raw.is_null() {
            return NEVER;
        }
        // SAFETY: the handle is open.
        let expiry = unsafe { api!(RedisModule_GetAbsExpire(self.raw)) };
        if expiry == NO_EXPIRE { NEVER } else { expiry }
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is closed once.
        unsafe { api!(RedisModule_CloseKey(self.raw)) }
    }
}

pub struct KeyMut<'a>(pub(super) Key<'a>);

impl<'a> Deref for KeyMut<'a> {
    type Target = Key<'a>;

    fn deref(&self) -> &Key<'a> {
        &self.0
    }
}

impl KeyMut<'_> {
    pub fn native_mut<T: Registered>(&mut self) -> Option<&mut Packed<T>> {
        // SAFETY: the type was checked, and this is the only open handle.
        self.native_pointer::<T>().map(|value| unsafe { &mut *Packed::from_thin(value) })
    }

    /// As [`Key::expect`].
    pub fn expect_mut<T: Registered>(&mut self) -> Result<Option<&mut Packed<T>>> {
        if self.kind() == Kind::Missing {
            return Ok(None);
        }
        self.native_mut().map(Some).ok_or_else(Error::wrong_type)
    }

    /// Replaces whatever the key holds, and its expiry.
    pub fn set_native<T: Registered>(&mut self, value: Box<Packed<T>>) {
        let (kind, value) = (T::registration().raw(), Packed::into_thin(value));
        // SAFETY: the handle is open for writing, and the server takes the value over.
        self.replace(Kind::Other, |key| unsafe {
            api!(RedisModule_ModuleTypeSetValue(key, kind, value))
        });
    }

    /// Puts `value` in place of the `T` that the key holds, which is neither deleted nor unlinked.
    pub fn swap_native<T: Registered>(&mut self, value: Box<Packed<T>>) -> Box<Packed<T>> {
        let (kind, new) = (T::registration().raw(), Packed::into_thin(value));
        let mut old = ptr::null_mut();
        // SAFETY: the handle is open for writing. The server checks the type, and then takes the
        // new value over and gives the old one up.
        unsafe {
            let swapped = api!(RedisModule_ModuleTypeReplaceValue(self.raw, kind, new, &mut old));
            assert_eq!(swapped, OK, "the key holds this type");
            Box::from_raw(Packed::from_thin(old))
        }
    }

    /// Replaces whatever the key holds, and its expiry.
    pub fn set_string(&mut self, value: &Str, expiry: Millis) {
        let in_place = self.kind() == Kind::String && self.overwrite(value.bytes());
        if !in_place {
            // SAFETY: the handle is open for writing, and the server takes its own reference.
            self.replace(Kind::String, |key| unsafe {
                api!(RedisModule_StringSet(key, value.raw()))
            });
        }
        if in_place || expiry != NEVER {
            self.set_expiry(expiry);
        }
    }

    /// Copies over a string of the same length, which is far cheaper than [`Self::replace`]. Any
    /// other length would waste memory, as the server resizes a string with room to spare.
    fn overwrite(&mut self, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= LONGEST_OVERWRITE && bytes.len() == self.string_len();
        if fits {
            // SAFETY: the key holds a string of this length, which the server unshares first.
            unsafe {
                let mode = raw::REDISMODULE_WRITE as c_int;
                let start = api!(RedisModule_StringDMA(self.raw, &mut 0, mode));
                ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), bytes.len());
            }
        }
        fits
    }

    /// For a module, the server deletes the key and adds it again. Unlike `SET`, that would make a
    /// hot key look new to LFU eviction at every refresh.
    fn replace(&mut self, kind: Kind, set: impl FnOnce(*mut raw::RedisModuleKey) -> c_int) {
        let mut frequency = -1;
        // SAFETY: the handle is open for writing. Without a key or an LFU policy, -1 stays.
        unsafe {
            api!(RedisModule_GetLFU(self.raw, &mut frequency));
            assert_eq!(set(self.raw), OK, "the key is open for writing");
            self.0.kind = kind;
            if frequency >= 0 {
                api!(RedisModule_SetLFU(self.raw, frequency));
            }
        }
    }

    pub fn set_expiry(&mut self, expiry: Millis) {
        // SAFETY: the handle is open for writing.
        unsafe {
            api!(RedisModule_SetAbsExpire(
                self.raw,
                if expiry == NEVER { NO_EXPIRE } else { expiry }
            ))
        };
    }

    pub fn delete(&mut self) {
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_UnlinkKey(self.raw)) };
        self.0.kind = Kind::Missing;
    }
}
