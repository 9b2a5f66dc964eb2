//! The only code that calls the Redis module API, and the home of `unsafe`. No safe function here
//! can cause undefined behaviour, and none knows a command of the module's.
//!
//! It uses only the raw bindings of `redis-module`; `docs/maintainers/architecture.md` says why.
#![allow(unsafe_code)]

#[macro_use]
mod ffi;

mod acl;
mod alloc;
mod arguments;
mod blocking;
mod call;
mod clients;
mod cluster;
mod command;
mod config;
mod constant;
mod context;
mod defrag;
mod enter;
mod events;
mod files;
mod filter;
mod info;
mod io;
mod key;
mod load;
mod log;
mod native;
mod reply;
mod server;
mod setup;
mod slot_import;
mod string;
mod timer;
mod word;

pub use arguments::{Arg, KeySpec};
pub use call::Handler;
pub use command::{Access, Category, Command};
pub use constant::Constant;
pub use defrag::Defrag;
pub(crate) use load::entry_point;
pub use load::on_load;
pub use setup::Setup;
