//! All that the engine can ask of a server, as traits: [`Host`] at any time, [`Context`] during a
//! callback, and [`Call`] during a client's command. `redis` implements them for a real server, and
//! the simulation in memory. The server's way in is [`Module`].

pub mod redis;

mod context;
mod flags;
mod key;
mod module;
mod native;
mod packed;
mod registration;
mod reply;
mod server;
mod setting;
mod stream;
mod text;
mod word;

pub use context::{Blocked, BlockedId, Call, Context, EventClass};
pub use flags::Flags;
pub use key::{Key, KeyMut, Kind};
pub use module::{Event, Incoming, Module, Source, catch};
pub use native::Native;
pub use packed::Packed;
pub use registration::{Instance, Registered, Registration};
pub use reply::{Deferred, Prepared, Reply, Value};
pub use server::{Host, KeyCounts, KeyEvents, Node, NodeId, Section};
pub use setting::{Flag, Number, Text};
pub use stream::{Loader, Saver};
pub use text::{Argument, KeyName, Str};
pub use word::Word;
