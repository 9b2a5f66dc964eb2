//! `cache.plain-get`, which runs `GET` as `CACHE.VALUE`. The server checks a user's rules against
//! the new name, so turning the setting on warns about the users whose `GET` will be refused.

use crate::error::Quoted;
use crate::host::{self, Ctx, Global, log_warning};

const TARGET: &str = "CACHE.VALUE";
/// The most users to name, so that thousands of them do not flood the log.
const MOST_NAMED: usize = 100;

static CHECK_DUE: Global<bool> = Global::new(false);

/// Leaves the check to the timer, because at start-up the server loads its users after its modules.
pub fn apply(ctx: &Ctx, on: bool) {
    host::redirect_get(ctx, TARGET, on);
    CHECK_DUE.with(|due| *due = on);
    if on {
        host::run_timer_by(0);
    }
}

pub fn warn_if_due(ctx: &mut Ctx) {
    if !CHECK_DUE.with(std::mem::take) {
        return;
    }
    let mut users = ctx.acl_users();
    users.retain(|user| ctx.may_run(user, "GET") && !ctx.may_run(user, TARGET));
    for user in users.iter().take(MOST_NAMED) {
        log_warning(&format!(
            "cache.plain-get is on, so GET gives NOPERM to the user {}: add the rule +cache.value",
            Quoted(user)
        ));
    }
    if users.len() > MOST_NAMED {
        log_warning(&format!("{} more users need +cache.value", users.len() - MOST_NAMED));
    }
}
