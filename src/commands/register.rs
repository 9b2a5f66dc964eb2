//! Registers each row of the tables under all of its names.

use std::ffi::CString;

use super::bloom::table::{COMPATIBLE, OWN};
use super::read;
use super::table::TABLE;
use crate::engine::settings;
use crate::error::Result;
use crate::host::{Access, Category, Command, Setup, log_warning};

/// Comes after the settings are loaded.
pub fn register(setup: &mut Setup) -> Result {
    let cache = Vec::from_iter(setup.category("cache"));
    for command in TABLE {
        let for_applications = !matches!(command.access, Access::Admin | Access::Internal);
        register_names(setup, command, if for_applications { &cache } else { &[] })?;
    }
    let bf_aliases = settings::BF_ALIASES.get();
    let bloom =
        [cache, Vec::from_iter(bf_aliases.then(|| setup.category("bloom")).flatten())].concat();
    for command in COMPATIBLE.iter().chain(OWN) {
        register_names(setup, command, &bloom)?;
    }
    setup.prepare(&read::HIT);
    if bf_aliases {
        register_bf_aliases(setup, &bloom);
    }
    Ok(())
}

/// `CACHE.BFADD` is also `CACHE.BF.ADD`, a name that some cluster clients reject for its two dots.
fn register_names(setup: &mut Setup, command: &Command, categories: &[Category]) -> Result {
    setup.command(command.name, command, categories)?;
    respelt(command, "cache.bf", "cache.bf.")
        .or_else(|| respelt(command, "cache.wb", "cache.wb."))
        .map_or(Ok(()), |alias| setup.command(&alias, command, categories))
}

/// Stops at the first name that is taken, so that `BF.*` is never shared with another module.
fn register_bf_aliases(setup: &mut Setup, categories: &[Category]) {
    for command in COMPATIBLE {
        let alias = respelt(command, "cache.bf", "bf.").expect("a filter's command");
        if setup.command(&alias, command, categories).is_err() {
            return log_warning(&format!(
                "cache.bf-aliases is on, but the name {} is taken, probably by another Bloom \
                 filter module: use the CACHE.BF* names for this one",
                alias.to_string_lossy().to_uppercase()
            ));
        }
    }
}

/// The command's name with another prefix, if it has this one.
fn respelt(command: &Command, prefix: &str, replacement: &str) -> Option<CString> {
    let rest = command.name.to_bytes().strip_prefix(prefix.as_bytes())?;
    CString::new([replacement.as_bytes(), rest].concat()).ok()
}
