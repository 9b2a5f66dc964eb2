//! What lives between commands: the native types, loads, waiters, repeats, gates, the timer,
//! statistics and settings. It applies the pure rules to the server through `host`.

pub mod background;
pub mod effects;
pub mod entries;
pub mod filters;
pub mod gates;
pub mod info;
pub mod memory;
pub mod observe;
pub mod queues;
pub mod repeats;
pub mod settings;
pub mod stats;
pub mod tags;
pub mod waiters;

mod databases;
mod loads;
mod plain_get;
mod timer;
