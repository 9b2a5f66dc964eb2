//! An open key of the server's.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use redis_module::raw;

use super::ffi::OK;
use super::string::lend;
use crate::host::{Key, KeyMut, Kind, Packed, Registered, Str};
use crate::time::{Millis, NEVER};

const NO_EXPIRE: Millis = raw::REDISMODULE_NO_EXPIRE as Millis;
/// A longer value is better shared with the command's argument than copied.
const LONGEST_OVERWRITE: usize = 4096;

/// The handle is null when a missing key was opened for reading, which the calls below all allow.
pub(super) struct OpenKey<'a> {
    raw: *mut raw::RedisModuleKey,
    /// Asked once, as nothing but this handle can change it.
    kind: Kind,
    context: PhantomData<&'a ()>,
}

impl OpenKey<'_> {
    /// # Safety
    /// `ctx` is live, and is used for nothing but replies, while the key is open.
    #[inline(always)]
    pub(super) unsafe fn open(
        ctx: *mut raw::RedisModuleCtx,
        name: *mut raw::RedisModuleString,
        mode: u32,
    ) -> Self {
        // SAFETY: the context outlives the handle, which takes its own reference to the name.
        let raw = unsafe { api!(RedisModule_OpenKey(ctx, name, mode as c_int)) };
        // SAFETY: the handle is open or null.
        let kind = match unsafe { api!(RedisModule_KeyType(raw)) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => Kind::Missing,
            raw::REDISMODULE_KEYTYPE_STRING => Kind::String,
            _ => Kind::Other,
        };
        Self { raw, kind, context: PhantomData }
    }

    #[inline(always)]
    fn native_pointer<T: Registered>(&self) -> Option<*mut c_void> {
        if self.kind != Kind::Other {
            return None;
        }
        // SAFETY: the handle is open or null.
        unsafe {
            T::registration()
                .is(api!(RedisModule_ModuleTypeGetType(self.raw)).cast())
                .then(|| api!(RedisModule_ModuleTypeGetValue(self.raw)))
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
            self.kind = kind;
            if frequency >= 0 {
                api!(RedisModule_SetLFU(self.raw, frequency));
            }
        }
    }
}

impl Key for OpenKey<'_> {
    #[inline(always)]
    fn kind(&self) -> Kind {
        self.kind
    }

    /// The server unpacks an integer or an embedded string the first time: it has no other way to
    /// lend them.
    #[inline(always)]
    fn string(&self) -> Option<&[u8]> {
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

    fn string_len(&self) -> usize {
        // SAFETY: the handle is open or null.
        unsafe { api!(RedisModule_ValueLength(self.raw)) }
    }

    #[inline(always)]
    fn native<T: Registered>(&self) -> Option<&Packed<T>> {
        // SAFETY: the type was checked, and the value stays while this borrow lasts.
        self.native_pointer::<T>().map(|value| unsafe { &*Packed::from_thin(value) })
    }

    fn expiry(&self) -> Millis {
        if self.raw.is_null() {
            return NEVER;
        }
        // SAFETY: the handle is open.
        let expiry = unsafe { api!(RedisModule_GetAbsExpire(self.raw)) };
        if expiry == NO_EXPIRE { NEVER } else { expiry }
    }
}

impl Drop for OpenKey<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is closed once.
        unsafe { api!(RedisModule_CloseKey(self.raw)) }
    }
}

impl KeyMut for OpenKey<'_> {
    fn native_mut<T: Registered>(&mut self) -> Option<&mut Packed<T>> {
        // SAFETY: the type was checked, and this is the only open handle.
        self.native_pointer::<T>().map(|value| unsafe { &mut *Packed::from_thin(value) })
    }

    fn set_native<T: Registered>(&mut self, value: Box<Packed<T>>) {
        let (kind, value) = (T::registration().raw().cast(), Packed::into_thin(value));
        // SAFETY: the handle is open for writing, and the server takes the value over.
        self.replace(Kind::Other, |key| unsafe {
            api!(RedisModule_ModuleTypeSetValue(key, kind, value))
        });
    }

    fn swap_native<T: Registered>(&mut self, value: Box<Packed<T>>) {
        let (kind, new) = (T::registration().raw().cast(), Packed::into_thin(value));
        let mut old = ptr::null_mut();
        // SAFETY: the handle is open for writing. The server checks the type, and then takes the
        // new value over and gives the old one up.
        unsafe {
            let swapped = api!(RedisModule_ModuleTypeReplaceValue(self.raw, kind, new, &mut old));
            assert_eq!(swapped, OK, "the key holds this type");
            drop(Box::from_raw(Packed::<T>::from_thin(old)));
        }
    }

    fn set_string(&mut self, value: Str, expiry: Millis) {
        let in_place = self.kind() == Kind::String && self.overwrite(value.bytes());
        if !in_place {
            // SAFETY: the handle is open for writing, and the server takes its own reference.
            self.replace(Kind::String, |key| unsafe {
                lend(value, |value| api!(RedisModule_StringSet(key, value)))
            });
        }
        if in_place || expiry != NEVER {
            self.set_expiry(expiry);
        }
    }

    fn set_expiry(&mut self, expiry: Millis) {
        // SAFETY: the handle is open for writing.
        unsafe {
            api!(RedisModule_SetAbsExpire(
                self.raw,
                if expiry == NEVER { NO_EXPIRE } else { expiry }
            ))
        };
    }

    fn delete(&mut self) {
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_UnlinkKey(self.raw)) };
        self.kind = Kind::Missing;
    }
}
