//! The server's callbacks for a native type.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString};

use super::defrag::Defrag;
use super::enter::enter;
use super::ffi::{ERR, OK};
use super::io::{self, Stream};
use super::log::log_warning;
use super::setup::{Setup, check};
use super::string::{RedisString, bytes_of};
use super::word::lend_all;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::host::{KeyName, Module, Native, Packed, catch};

impl<M: Module> Setup<M> {
    pub fn native<T: Native<M>>(&mut self) -> Result {
        const { assert!(align_of::<T>() <= 8, "the server allocates, measures and moves its values") };
        let mut methods = raw::RedisModuleTypeMethods {
            version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
            rdb_load: Some(load::<M, T>),
            rdb_save: Some(save::<M, T>),
            aof_rewrite: Some(rewrite::<M, T>),
            mem_usage2: Some(memory::<M, T>),
            digest: Some(digest::<M, T>),
            free: Some(free::<T>),
            free_effort: Some(effort::<M, T>),
            copy2: Some(copy::<M, T>),
            defrag: Some(defrag::<M, T>),
            unlink2: Some(unlinked::<M, T>),
            aux_load: T::HAS_AUX.then_some(load_aux::<M, T>),
            aux_save2: T::HAS_AUX.then_some(save_aux::<M, T>),
            aux_save_triggers: raw::REDISMODULE_AUX_AFTER_RDB as c_int,
            aux_save: None,
            unlink: None,
            mem_usage: None,
            free_effort2: None,
            copy: None,
        };
        let name = T::NAME.as_ptr();
        // SAFETY: the server copies the name and the methods.
        let handle =
            unsafe { api!(RedisModule_CreateDataType(self.ctx, name, T::VERSION, &mut methods)) };
        T::registration().set(handle.cast());
        check(!handle.is_null(), T::NAME)
    }
}

/// Runs a callback on a value that the server has lent.
///
/// # Safety
/// `value` is a live value of type `T`, and this thread holds the server's lock.
unsafe fn visit<M: Module, T, R>(
    value: *const c_void,
    body: impl FnOnce(&M, &Packed<T>) -> R,
) -> Option<R> {
    // SAFETY: guaranteed by the caller.
    unsafe { enter(|module| body(module, &*Packed::from_thin(value))) }
}

/// Runs a loader, and logs why it failed.
///
/// # Safety
/// This thread holds the server's lock.
unsafe fn checked_load<M: Module, T: Native<M>, R>(
    version: c_int,
    body: impl FnOnce(&M) -> Result<R>,
) -> Option<R> {
    let loaded = if (1..=T::VERSION).contains(&version) {
        // SAFETY: guaranteed by the caller.
        unsafe { enter(body) }?
    } else {
        Err(Error::new(format!("encoding {version} is unknown to this release of the module")))
    };
    loaded.inspect_err(|error| log_warning(&format!("cannot load a {:?}: {error}", T::NAME))).ok()
}

unsafe extern "C" fn load<M: Module, T: Native<M>>(
    io: *mut RedisModuleIO,
    version: c_int,
) -> *mut c_void {
    // SAFETY: the server loads under its lock. The stream is live, and so is its key's name.
    let loaded = unsafe {
        let (db, name) =
            (api!(RedisModule_GetDbIdFromIO(io)), api!(RedisModule_GetKeyNameFromIO(io)));
        let key = (db >= 0 && !name.is_null()).then(|| KeyName::new(db, bytes_of(name)));
        checked_load::<M, T, _>(version, |module| T::load(module, &mut Stream(io), key, version))
    };
    loaded.map_or(ptr::null_mut(), Packed::into_thin)
}

unsafe extern "C" fn save<M: Module, T: Native<M>>(io: *mut RedisModuleIO, value: *mut c_void) {
    let save = |module: &M, this: &Packed<T>| {
        failpoint::panic_at("save");
        T::save(module, this, &mut Stream(io));
    };
    // SAFETY: the server calls a type's methods with live values of that type. So too below.
    unsafe { visit(value, save).unwrap_or_else(|| io::fail(io)) }
}

unsafe extern "C" fn rewrite<M: Module, T: Native<M>>(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: as in `save`, and the format describes the arguments. The name may be on the server's
    // stack, where it cannot be shared.
    unsafe {
        visit(value, |module: &M, this| {
            failpoint::panic_at("rewrite");
            let (key, format) = (RedisString::new(bytes_of(key)), c"sv".as_ptr());
            T::rewrite(module, this, &mut |command, words| {
                lend_all(words, |argv| {
                    let (command, argc) = (command.as_ptr(), argv.len());
                    api!(RedisModule_EmitAOF(io, command, format, key.raw(), argv.as_ptr(), argc));
                });
            });
        })
        .unwrap_or_else(|| io::fail(io))
    }
}

unsafe extern "C" fn memory<M: Module, T: Native<M>>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
    _samples: usize,
) -> usize {
    // SAFETY: as in `save`; the value starts a block from the server's allocator. The server gives
    // no name where it measures a value that is on its way out.
    unsafe {
        let name = api!(RedisModule_GetKeyNameFromOptCtx(ctx));
        let name_len = if name.is_null() { 0 } else { bytes_of(name).len() };
        let owned = visit(value, |_: &M, this: &Packed<T>| this.memory(name_len));
        api!(RedisModule_MallocSize(value.cast_mut())) + owned.unwrap_or(0)
    }
}

unsafe extern "C" fn digest<M: Module, T: Native<M>>(
    digest: *mut raw::RedisModuleDigest,
    value: *mut c_void,
) {
    // SAFETY: as in `save`; the bytes are only read.
    unsafe {
        let mut add = |bytes: &[u8]| {
            api!(RedisModule_DigestAddStringBuffer(digest, bytes.as_ptr().cast(), bytes.len()));
        };
        visit(value, |module: &M, this| T::digest(module, this, &mut add));
        api!(RedisModule_DigestEndSequence(digest));
    }
}

unsafe extern "C" fn free<T>(value: *mut c_void) {
    // SAFETY: as in `save`; the server gives the value back, once.
    catch(|| drop(unsafe { Box::from_raw(Packed::<T>::from_thin(value)) }));
}

unsafe extern "C" fn effort<M: Module, T: Native<M>>(
    _key: *mut RedisModuleString,
    value: *const c_void,
) -> usize {
    // SAFETY: as in `save`.
    unsafe { visit(value, |_: &M, this: &Packed<T>| this.effort()) }.unwrap_or(1)
}

unsafe extern "C" fn copy<M: Module, T: Native<M>>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: as in `save`; the context and the name are live.
    let copy = unsafe {
        let name = bytes_of(api!(RedisModule_GetToKeyNameFromOptCtx(ctx)));
        let to = KeyName::new(api!(RedisModule_GetToDbIdFromOptCtx(ctx)), name);
        visit(value, |module: &M, this| T::copy(module, this, to))
    };
    copy.flatten().map_or(ptr::null_mut(), Packed::into_thin)
}

unsafe extern "C" fn defrag<M: Module, T: Native<M>>(
    ctx: *mut raw::RedisModuleDefragCtx,
    _key: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    let mut defrag = Defrag(ctx);
    // SAFETY: as in `save`; the server takes the moved pointer back through `value`.
    let paused = catch(|| unsafe {
        *value = defrag.block(*value);
        (*Packed::<T>::from_thin(*value)).defrag(&mut defrag)
    });
    (paused == Some(true)).into()
}

unsafe extern "C" fn unlinked<M: Module, T: Native<M>>(
    ctx: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) {
    // SAFETY: as in `save`; the context and the name are live.
    unsafe {
        let name = bytes_of(api!(RedisModule_GetKeyNameFromOptCtx(ctx)));
        let key = KeyName::new(api!(RedisModule_GetDbIdFromOptCtx(ctx)), name);
        visit(value, |module: &M, this: &Packed<T>| this.unlinked(module, key));
    }
}

unsafe extern "C" fn save_aux<M: Module, T: Native<M>>(io: *mut RedisModuleIO, _when: c_int) {
    // SAFETY: the server saves under its lock, to a live stream.
    unsafe { enter(|module| T::save_aux(module, &mut Stream(io))).unwrap_or_else(|| io::fail(io)) }
}

unsafe extern "C" fn load_aux<M: Module, T: Native<M>>(
    io: *mut RedisModuleIO,
    version: c_int,
    _when: c_int,
) -> c_int {
    let load = |module: &M| T::load_aux(module, &mut Stream(io), version);
    // SAFETY: as in `load`.
    unsafe { checked_load::<M, T, _>(version, load) }.map_or(ERR, |()| OK)
}
