//! Cached keys, as strings or entries. `store` moves a state in and out of its key, and the others
//! each apply one of the state's rules.

pub mod arrival;
pub mod effect;
pub mod invalidate;
pub mod lock;
pub mod read;
pub mod repeat;
pub mod reply;
pub mod store;
pub mod wait;
pub mod write;

mod native;
mod repeats;

pub use repeats::Repeats;
