//! The only code that calls the Redis module API, and the home of `unsafe`. No safe function here
//! can cause undefined behaviour, and none knows a command of the module's.
//!
//! It uses only the raw bindings of `redis-module`; `docs/architecture.md` says why.
#![allow(unsafe_code)]

#[macro_use]
mod ffi;

mod acl;
mod alloc;
mod arguments;
mod blocking;
mod call;
mod callback;
mod clients;
mod cluster;
mod command;
mod config;
mod constant;
mod context;
mod defrag;
mod events;
mod flags;
mod get_filter;
mod global;
mod info;
mod io;
mod key;
mod load;
mod log;
mod native;
mod packed;
mod prepared;
mod registration;
mod reply;
mod response;
mod server;
mod setup;
mod slot_import;
mod string;
mod timer;
mod users;
mod word;

pub use acl::Permission;
pub use arguments::{Arg, KeySpec};
pub use blocking::{Blocked, BlockedClients, BlockedId, Undo};
pub use call::{Argv, Call, Handler};
pub use callback::catch;
pub use cluster::{Node, NodeId};
pub use command::{Access, Category, Command};
pub use config::{Flag, Number, Text};
pub use constant::Constant;
pub use context::{Ctx, EventClass};
pub use defrag::Defrag;
pub use events::Event;
pub use flags::Flags;
pub use get_filter::redirect_get;
pub use global::{Counter, Global};
pub use info::Info;
pub use io::{Aof, Digest, Loader, Saver};
pub use key::{Key, KeyMut, Kind};
pub(crate) use load::entry_point;
pub use load::on_load;
pub use log::log_warning;
pub use native::{AuxData, Native};
pub use packed::Packed;
pub use prepared::Prepared;
pub use registration::{Registered, Registration};
pub use reply::{Reply, Value};
pub use server::{
    Section, key_counts, monotonic, now, precise_now, server_info, used_memory_ratio, writes_paused,
};
pub use setup::Setup;
pub use slot_import::arrives_by_slot_import;
pub use string::{OwnedStr, Str};
pub use timer::run_timer_by;
pub use word::Word;
