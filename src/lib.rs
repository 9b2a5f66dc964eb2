//! Cacheguard: a Redis module that defends a database against its own cache.
//!
//! `commands` parses, asks a pure core, applies and replies; `host` alone calls the server.
//! `docs/architecture.md` is the tour.

pub mod bloom;
pub mod cache;
pub mod error;
pub mod gate;
pub mod queue;
pub mod syntax;
pub mod time;

mod commands;
mod host;
mod words;

fn load(setup: &mut host::Setup) -> error::Result {
    setup.native::<cache::Entry>()?;
    setup.native::<commands::write_behind::Stored>()?;
    for command in commands::TABLE {
        setup.command(command.name, command)?;
    }
    commands::settings::register(setup)?;
    commands::bloom::register(setup)?;
    setup.info(commands::stats::report)?;
    // Nothing from here on can fail.
    commands::settings::apply(&setup.ctx);
    setup.listen(commands::background::on_event);
    Ok(())
}
