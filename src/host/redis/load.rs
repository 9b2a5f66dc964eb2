//! The module's entry point.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw;

use super::context::Ctx;
use super::ffi::{DETACHED, ERR, OK};
use super::info::with_section;
use super::log::{log_to, log_warning};
use super::server::Redis;
use super::setup::Setup;
use crate::error::Result;
use crate::host::{Host, Module, Section, catch};

const NAME: &CStr = c"cache";
/// `MODULE LIST` shows major * 10000 + minor * 100 + patch.
const VERSION: c_int = decimal(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
    + decimal(env!("CARGO_PKG_VERSION_MINOR")) * 100
    + decimal(env!("CARGO_PKG_VERSION_PATCH"));
const OLDEST_SERVER: c_int = 0x07_00_00;
/// Valkey refuses `CLUSTER MIGRATESLOTS` unless every module sets this. Redis has no such option.
const VALKEY_HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

const fn decimal(text: &str) -> c_int {
    let Ok(number) = c_int::from_str_radix(text, 10) else { panic!("a version is decimal") };
    number
}

/// Exports the symbol that the server looks for, which makes the module and has it register
/// what it offers.
macro_rules! entry_point {
    ($create:expr, $register:expr) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn RedisModule_OnLoad(
            ctx: *mut redis_module::raw::RedisModuleCtx,
            _argv: *mut *mut redis_module::raw::RedisModuleString,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            let (create, register) = ($create, $register);
            // SAFETY: the server is loading the module.
            unsafe { $crate::host::redis::on_load(ctx, argc, create, register) }
        }
    };
}
pub(crate) use entry_point;

/// # Safety
/// `ctx` is the context that the server has passed to `RedisModule_OnLoad`.
pub unsafe fn on_load<M: Module>(
    ctx: *mut raw::RedisModuleCtx,
    argc: c_int,
    create: fn(Box<dyn Host>) -> M,
    register: fn(&'static M, &mut Setup<M>) -> Result,
) -> c_int {
    // SAFETY: the context is live, and nothing else is called before the API has been bound.
    unsafe {
        let api_version = raw::REDISMODULE_APIVER_1 as c_int;
        if raw::Export_RedisModule_Init(ctx, NAME.as_ptr(), VERSION, api_version) != OK {
            return ERR;
        }
        if raw::RedisModule_GetServerVersion.map_or(0, |version| version()) < OLDEST_SERVER {
            log_to(ctx, c"Cacheguard needs Redis 7.0 or later, or Valkey");
            return ERR;
        }
        if argc > 0 {
            log_to(
                ctx,
                c"Cacheguard takes no arguments: give its settings as cache.<name> in redis.conf",
            );
            return ERR;
        }
        DETACHED.store(api!(RedisModule_GetDetachedThreadSafeContext(ctx)), Relaxed);
    }
    std::panic::set_hook(Box::new(|panic| log_warning(&panic.to_string())));
    let load = || -> Result {
        let is_valkey = with_section(Section::Server, |field| field(c"valkey_version").is_some());
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_SetModuleOptions(ctx, options(is_valkey) as c_int)) };
        let mut setup = Setup { ctx, module: PhantomData };
        let (timer, filter) = (setup.keep(Default::default()), Default::default());
        let module = setup.keep(create(Box::new(Redis::<M> {
            timer,
            filter,
            key_events: if is_valkey { super::events::UNSAFE_ON_VALKEY } else { 0 }.into(),
            is_valkey,
            module: PhantomData,
        })));
        M::instance().0.store(ptr::from_ref(module).cast_mut(), Relaxed);
        register(module, &mut setup)?;
        setup.info()?;
        // Nothing from here on can fail: the server would keep these for a module that did not load.
        setup.receive_messages();
        setup.listen();
        // SAFETY: the context is live.
        module.on_start(&mut unsafe { Ctx::new(ctx, ()) });
        Ok(())
    };
    match catch(load) {
        Some(Ok(())) => return OK,
        Some(Err(error)) => log_warning(&format!("Cacheguard cannot load: {error}")),
        None => {}
    }
    // SAFETY: nothing that uses the context is left after a failed load.
    unsafe { api!(RedisModule_FreeThreadSafeContext(DETACHED.swap(ptr::null_mut(), Relaxed))) };
    ERR
}

fn options(is_valkey: bool) -> u32 {
    raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | if is_valkey { VALKEY_HANDLE_ATOMIC_SLOT_MIGRATION } else { 0 }
}
