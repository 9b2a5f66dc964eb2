//! The `CACHE.BF.*` commands, and the guard.

pub mod guard;
pub mod inspect;
pub mod rebuild;
pub mod store;

mod add;
mod dump;
mod limits;
mod native;
mod query;
mod spec;
mod table;

use std::ffi::CStr;

use super::settings;
use crate::bloom::Filter;
use crate::error::{Error, Result};
use crate::host::{Argv, Setup, log_warning};

/// Comes after the settings are loaded.
pub fn register(setup: &mut Setup) -> Result {
    setup.native::<Filter>()?;
    for command in table::COMPATIBLE.iter().chain(table::OWN) {
        setup.command(command.name, command)?;
    }
    if settings::BF_ALIASES.get() {
        register_aliases(setup);
    }
    Ok(())
}

/// Stops at the first name that is taken, so that `BF.*` is never shared with another module.
fn register_aliases(setup: &mut Setup) {
    for command in table::COMPATIBLE {
        let alias: &CStr = &command.name["cache.".len()..];
        if setup.command(alias, command).is_err() {
            return log_warning(&format!(
                "cache.bf-aliases is on, but the name {} is taken, probably by another Bloom \
                 filter module: use the CACHE.BF.* names for this one",
                alias.to_string_lossy().to_uppercase()
            ));
        }
    }
}

/// The server's own error, for what an arity cannot express.
fn wrong_arity(argv: Argv) -> Error {
    let name = argv[0].bytes().to_ascii_lowercase();
    Error::new(format!("ERR wrong number of arguments for '{}' command", name.escape_ascii()))
}

fn not_found() -> Error {
    Error::new("ERR not found")
}
