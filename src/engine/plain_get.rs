//! `cache.plain-get`, which runs `GET` as `CACHE.VALUE`. The server checks a user's rules against
//! the new name, so turning the setting on warns about the users whose `GET` will be refused.

use super::state::Engine;
use crate::error::Quoted;
use crate::host::Context;

/// The most users to name, so that thousands of them do not flood the log.
const MOST_NAMED: usize = 100;

/// Leaves the check to the timer, because at start-up the server loads its users after its modules.
pub fn apply(engine: &Engine) {
    let on = engine.settings.plain_get.get();
    if on != engine.plain_get.get().0 {
        engine.host.redirect_get(on.then_some(c"CACHE.VALUE"));
        engine.plain_get.set((on, on));
    }
}

pub fn warn_if_due(engine: &Engine, ctx: &mut impl Context) {
    if engine.plain_get.get() != (true, true) {
        return;
    }
    engine.plain_get.set((true, false));
    let users = ctx.users_with_only("GET", "CACHE.VALUE");
    for user in users.iter().take(MOST_NAMED) {
        engine.host.log_warning(&format!(
            "cache.plain-get is on, so GET gives NOPERM to the user {}: add the rule +cache.value",
            Quoted(user)
        ));
    }
    if users.len() > MOST_NAMED {
        let more = users.len() - MOST_NAMED;
        engine.host.log_warning(&format!("{more} more users need +cache.value"));
    }
}
