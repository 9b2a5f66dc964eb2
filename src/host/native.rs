//! Native data types: one safe trait behind all of the server's type callbacks.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use redis_module::raw;

use super::callback::{catch, under_lock};
use super::defrag::Defrag;
use super::ffi::{ERR, OK};
use super::io::{self, Aof, Digest, Loader, Saver};
use super::log::log_warning;
use super::packed::Packed;
use super::registration::Registered;
use super::setup::Setup;
use super::string::{OwnedStr, Str};
use crate::error::{Error, Result};
use crate::failpoint;

pub trait Native: Registered {
    /// Nine characters: what `TYPE` shows, and what ties stored data to this module.
    const NAME: &'static CStr;
    /// The newest RDB encoding. `load` is never given a newer one.
    const VERSION: i32;
    /// Data outside the keyspace that is saved with this type.
    const AUX: Option<AuxData> = None;

    fn load(from: &mut Loader, version: i32) -> Result<Box<Packed<Self>>>;
    fn save(this: &Packed<Self>, to: &mut Saver);
    fn rewrite(this: &Packed<Self>, key: &Str, aof: &mut Aof);
    fn digest(this: &Packed<Self>, digest: &mut Digest);
    /// `None` makes `COPY` fail.
    fn copy(this: &Packed<Self>, to: &Str) -> Option<Box<Packed<Self>>>;
    /// The bytes that it owns beyond its own allocation.
    fn memory(&self) -> usize;
    /// Moves what it owns. Returns true if it paused and wants another step.
    fn defrag(&mut self, defrag: &mut Defrag) -> bool;

    /// About how many allocations it owns. Large values are freed and defragmented in the background.
    fn effort(&self) -> usize {
        1
    }

    /// The value is a copy that is about to be put in this key.
    fn copied_to(&self, _db: i32, _key: &Str) {}

    /// The value is leaving this key, by any command, expiry or eviction, but not by a flush. The
    /// keyspace is in mid-change and must not be touched.
    fn unlinked(&self, _db: i32, _key: &Str) {}
}

/// Saved after the keys, from Redis 7.2. If `save` writes nothing, the RDB has no trace of it.
/// Redis 7.0's only hook would tie every RDB to the module, so there nothing is saved.
pub struct AuxData {
    pub save: fn(&mut Saver),
    pub load: fn(&mut Loader) -> Result,
}

impl AuxData {
    pub fn is_saved() -> bool {
        // SAFETY: the function takes no arguments.
        unsafe { api!(RedisModule_GetTypeMethodVersion()) >= 5 }
    }
}

impl Setup<'_> {
    pub fn native<T: Native>(&mut self) -> Result {
        const { assert!(align_of::<T>() <= 8, "the server allocates, measures and moves its values") };
        let mut methods = raw::RedisModuleTypeMethods {
            version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
            rdb_load: Some(load::<T>),
            rdb_save: Some(save::<T>),
            aof_rewrite: Some(rewrite::<T>),
            mem_usage: Some(memory::<T>),
            digest: Some(digest::<T>),
            free: Some(free::<T>),
            free_effort: Some(effort::<T>),
            copy2: Some(copy::<T>),
            defrag: Some(defrag::<T>),
            unlink2: Some(unlinked::<T>),
            aux_load: T::AUX.and(Some(load_aux::<T>)),
            aux_save2: T::AUX.and(Some(save_aux::<T>)),
            aux_save_triggers: raw::REDISMODULE_AUX_AFTER_RDB as c_int,
            aux_save: None,
            unlink: None,
            mem_usage2: None,
            free_effort2: None,
            copy: None,
        };
        // SAFETY: the server copies the name and the methods.
        let handle = unsafe {
            api!(RedisModule_CreateDataType(
                self.ctx.raw,
                T::NAME.as_ptr(),
                T::VERSION,
                &mut methods
            ))
        };
        T::registration().set(handle);
        Self::check(!handle.is_null(), T::NAME)
    }
}

/// Runs a callback on a value that the server has lent.
///
/// # Safety
/// `value` is a live value of type `T`, and this thread holds the server's lock.
unsafe fn visit<T, R>(value: *const c_void, body: impl FnOnce(&Packed<T>) -> R) -> Option<R> {
    // SAFETY: guaranteed by the caller.
    unsafe { under_lock(|| body(&*Packed::from_thin(value))) }
}

/// Runs a loader, and logs why it failed.
///
/// # Safety
/// This thread holds the server's lock.
unsafe fn checked_load<T: Native, R>(
    version: c_int,
    body: impl FnOnce() -> Result<R>,
) -> Option<R> {
    let loaded = if (1..=T::VERSION).contains(&version) {
        // SAFETY: guaranteed by the caller.
        unsafe { under_lock(body) }?
    } else {
        Err(Error::new(format!("encoding {version} is unknown to this release of the module")))
    };
    loaded.inspect_err(|error| log_warning(&format!("cannot load a {:?}: {error}", T::NAME))).ok()
}

unsafe extern "C" fn load<T: Native>(io: *mut raw::RedisModuleIO, version: c_int) -> *mut c_void {
    // SAFETY: the server loads under its lock.
    unsafe { checked_load::<T, _>(version, || T::load(&mut Loader(io), version)) }
        .map_or(ptr::null_mut(), Packed::into_thin)
}

unsafe extern "C" fn save<T: Native>(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    let save = |this: &Packed<T>| {
        failpoint::panic_at("save");
        T::save(this, &mut Saver(io));
    };
    // SAFETY: the server calls a type's methods with live values of that type. So too below.
    unsafe { visit(value, save).unwrap_or_else(|| io::fail(io)) }
}

unsafe extern "C" fn rewrite<T: Native>(
    io: *mut raw::RedisModuleIO,
    key: *mut raw::RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: as in `save`. The name may be on the server's stack, where it cannot be shared.
    unsafe {
        visit(value, |this| {
            failpoint::panic_at("rewrite");
            T::rewrite(this, &OwnedStr::new(Str::from_raw(key).bytes()), &mut Aof(io))
        })
        .unwrap_or_else(|| io::fail(io))
    }
}

unsafe extern "C" fn memory<T: Native>(value: *const c_void) -> usize {
    // SAFETY: as in `save`; the value starts a block from the server's allocator.
    unsafe {
        visit::<T, _>(value, |this| api!(RedisModule_MallocSize(value.cast_mut())) + this.memory())
            .unwrap_or(0)
    }
}

unsafe extern "C" fn digest<T: Native>(digest: *mut raw::RedisModuleDigest, value: *mut c_void) {
    // SAFETY: as in `save`.
    unsafe {
        visit(value, |this| T::digest(this, &mut Digest(digest)));
        api!(RedisModule_DigestEndSequence(digest));
    }
}

unsafe extern "C" fn free<T: Native>(value: *mut c_void) {
    // SAFETY: as in `save`; the server gives the value back, once.
    catch(|| drop(unsafe { Box::from_raw(Packed::<T>::from_thin(value)) }));
}

unsafe extern "C" fn effort<T: Native>(
    _key: *mut raw::RedisModuleString,
    value: *const c_void,
) -> usize {
    // SAFETY: as in `save`.
    unsafe { visit::<T, _>(value, |this| this.effort()) }.unwrap_or(1)
}

unsafe extern "C" fn copy<T: Native>(
    ctx: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: as in `save`; the context and the name are live.
    let copy = unsafe {
        let key = Str::from_raw(api!(RedisModule_GetToKeyNameFromOptCtx(ctx)));
        let db = api!(RedisModule_GetToDbIdFromOptCtx(ctx));
        visit(value, |this| T::copy(this, key).inspect(|copy| copy.copied_to(db, key)))
    };
    copy.flatten().map_or(ptr::null_mut(), Packed::into_thin)
}

unsafe extern "C" fn defrag<T: Native>(
    ctx: *mut raw::RedisModuleDefragCtx,
    _key: *mut raw::RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    let mut defrag = Defrag(ctx);
    // SAFETY: as in `save`; the server takes the moved pointer back through `value`.
    let paused = unsafe {
        under_lock(|| {
            *value = defrag.block(*value);
            (*Packed::<T>::from_thin(*value)).defrag(&mut defrag)
        })
    };
    (paused == Some(true)).into()
}

unsafe extern "C" fn unlinked<T: Native>(
    ctx: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) {
    // SAFETY: as in `save`; the context and the name are live.
    unsafe {
        visit::<T, _>(value, |this| {
            let key = Str::from_raw(api!(RedisModule_GetKeyNameFromOptCtx(ctx)));
            this.unlinked(api!(RedisModule_GetDbIdFromOptCtx(ctx)), key);
        });
    }
}

unsafe extern "C" fn save_aux<T: Native>(io: *mut raw::RedisModuleIO, _when: c_int) {
    let save = || T::AUX.into_iter().for_each(|aux| (aux.save)(&mut Saver(io)));
    // SAFETY: the server saves under its lock, to a live stream.
    unsafe { under_lock(save).unwrap_or_else(|| io::fail(io)) }
}

unsafe extern "C" fn load_aux<T: Native>(
    io: *mut raw::RedisModuleIO,
    version: c_int,
    _when: c_int,
) -> c_int {
    let load = || T::AUX.map_or(Ok(()), |aux| (aux.load)(&mut Loader(io)));
    // SAFETY: as in `load`.
    unsafe { checked_load::<T, _>(version, load) }.map_or(ERR, |()| OK)
}
