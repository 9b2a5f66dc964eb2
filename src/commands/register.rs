//! Registers each row of the tables.

use std::ffi::CString;

use super::bloom::table::{COMPATIBLE, OWN, REPLAYED};
use super::table::TABLE;
use crate::engine::Engine;
use crate::engine::cache::reply;
use crate::error::Result;
use crate::host::redis::{Access, Category, Setup};

/// Comes after the settings are loaded.
pub fn register(engine: &Engine, setup: &mut Setup<Engine>) -> Result {
    let cache = Vec::from_iter(setup.category("cache"));
    for command in TABLE.iter().chain(REPLAYED) {
        let for_applications = !matches!(command.access, Access::Admin | Access::Internal);
        setup.command(command.name, command, if for_applications { &cache } else { &[] })?;
    }
    let bf_aliases = engine.settings.bf_aliases.get();
    let bloom =
        [cache, Vec::from_iter(bf_aliases.then(|| setup.category("bloom")).flatten())].concat();
    for command in COMPATIBLE.iter().chain(OWN) {
        setup.command(command.name, command, &bloom)?;
    }
    setup.prepare(&reply::HIT);
    if bf_aliases {
        register_bf_aliases(engine, setup, &bloom);
    }
    Ok(())
}

/// Stops at the first name that is taken, so that `BF.*` is never shared with another module.
fn register_bf_aliases(engine: &Engine, setup: &mut Setup<Engine>, categories: &[Category]) {
    for command in COMPATIBLE {
        let action = &command.name.to_bytes()["cache.bf".len()..];
        let alias = CString::new([b"bf.", action].concat()).expect("no NUL");
        if setup.command(&alias, command, categories).is_err() {
            return engine.host.log_warning(&format!(
                "cache.bf-aliases is on, but the name {} is taken, probably by another Bloom \
                 filter module: use the CACHE.BF* names for this one",
                alias.to_string_lossy().to_uppercase()
            ));
        }
    }
}
