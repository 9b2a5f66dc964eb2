//! The only code that calls the Redis module API, and the home of `unsafe`.
//!
//! It uses the raw bindings of `redis-module` rather than its wrappers, which allocate for every
//! argument and reply, and some of which do not load on Redis 7.0.
#![allow(unsafe_code)]

/// Calls a function of the module API that every supported server has.
macro_rules! api {
    ($function:ident($($arg:expr),* $(,)?)) => {
        redis_module::raw::$function.expect(stringify!($function))($($arg),*)
    };
}

mod alloc;
mod blocking;
mod command;
mod config;
mod context;
mod events;
mod get_filter;
mod global;
mod info;
mod io;
mod key;
mod load;
mod memory;
mod native;
mod packed;
mod reply;
mod string;
mod timer;

pub use alloc::{Defrag, allocated_size};
pub use blocking::{Blocked, BlockedId, Parking, User};
pub use command::{Access, Arg, Argv, Command, Handler, KeySpec};
pub use config::{Flag, Number, Text};
pub use context::{Class, Ctx, Flags, Word, monotonic, now, precise_now, writes_paused};
pub use events::Event;
pub use get_filter::redirect_get;
pub use global::{Counter, Global};
pub use info::Info;
pub use io::{Aof, Digest, Loader, Saver};
pub use key::{Key, KeyMut, Kind};
pub use load::{Setup, log_warning};
pub use memory::{evicts_any_key, memory_limit};
pub use native::{Extra, Native, Registration};
pub use packed::Packed;
pub use reply::{Reply, Value};
pub use string::{OwnedStr, Str};
pub use timer::Timer;

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as _;
const ERR: std::ffi::c_int = redis_module::raw::REDISMODULE_ERR as _;

/// Runs code that the server called. A panic that unwound into C would end the server, so it is
/// logged (see `load`) and turned into `None`.
#[inline(always)]
fn shielded<T>(body: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).ok()
}
