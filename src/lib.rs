//! Cacheguard: a Redis module that defends a database against its own cache.
//!
//! `commands` parses and replies, `engine` keeps what lives between commands, `host` alone calls the
//! server, and the rest are pure rules. `docs/maintainers/architecture.md` is the tour.

pub mod audit;
pub mod bloom;
pub mod cache;
pub mod change;
pub mod commands;
pub mod doctor;
pub mod engine;
pub mod error;
pub mod gate;
pub mod host;
pub mod key;
pub mod load;
pub mod mark;
pub mod names;
pub mod observe;
pub mod queue;
pub mod stamp;
pub mod syntax;
pub mod tag;
pub mod time;
pub mod wait;

mod cells;
mod failpoint;
mod words;

use engine::Engine;

host::redis::entry_point!(Engine::new, register);

fn register(engine: &'static Engine, setup: &mut host::redis::Setup<Engine>) -> error::Result {
    setup.native::<cache::Entry>()?;
    setup.native::<engine::queue::StoredQueue>()?;
    setup.native::<engine::bloom::StoredFilter>()?;
    engine.settings.register(setup)?;
    commands::register(engine, setup)
}
