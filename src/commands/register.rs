//! Registers the commands under each of their names.

use std::ffi::CStr;

use super::bloom::table::{COMPATIBLE, OWN};
use super::table::TABLE;
use crate::engine::settings;
use crate::error::Result;
use crate::host::{Setup, log_warning};

/// Comes after the settings are loaded.
pub fn register(setup: &mut Setup) -> Result {
    for command in TABLE.iter().chain(COMPATIBLE).chain(OWN) {
        setup.command(command.name, command)?;
    }
    if settings::BF_ALIASES.get() {
        register_bf_aliases(setup);
    }
    Ok(())
}

/// Stops at the first name that is taken, so that `BF.*` is never shared with another module.
fn register_bf_aliases(setup: &mut Setup) {
    for command in COMPATIBLE {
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
