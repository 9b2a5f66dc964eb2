//! The server's loads in flight, as `CACHE.LOADS` shows them.

use crate::cache::Token;
use crate::doctor::LoadFacts;
use crate::engine::{gates, settings, waiters};
use crate::gate::LockId;
use crate::host::{self, Ctx, Global, OwnedStr};
use crate::observe::{InFlight, Load};
use crate::time::{Millis, NEVER, SECOND};

static LOADS: Global<InFlight> = Global::new(InFlight::NONE);
/// On the monotonic clock. `None` while no load is followed.
static NEXT_CLEARING: Global<Option<Millis>> = Global::new(None);

pub fn begin(token: Token, load: impl FnOnce() -> Load) {
    LOADS.with(|loads| loads.begin(token.holder.get(), load));
    NEXT_CLEARING.with(|next| {
        next.get_or_insert_with(|| {
            host::run_timer_by(host::now() + SECOND);
            host::monotonic() + SECOND
        });
    });
}

pub fn renew(token: Token, lock_until: Millis) {
    LOADS.with(|loads| loads.renew(token.holder.get(), lock_until));
}

/// Returns how long it took, if it was being followed.
pub fn end(token: Token, now: Millis) -> Option<Millis> {
    LOADS.with(|loads| loads.end(token.holder.get())).map(|began| now - began)
}

/// After a change of role, the tokens that are out will come back to another server.
pub fn forget_all() {
    LOADS.with(|loads| *loads = InFlight::NONE);
}

/// The timer's job. Returns when it is next needed.
pub fn drop_silent(wall_clock: Millis) -> Millis {
    let (Some(due), now) = (NEXT_CLEARING.with(|next| *next), host::monotonic()) else {
        return NEVER;
    };
    if now < due {
        return wall_clock + due - now;
    }
    let any_left = LOADS.with(|loads| {
        gates::with_kept(|is_kept| {
            loads.drop_silent(settings::LATE_FILL.get(), wall_clock, is_kept)
        });
        !loads.is_empty()
    });
    NEXT_CLEARING.with(|next| *next = any_left.then_some(now + SECOND));
    if any_left { wall_clock + SECOND } else { NEVER }
}

/// The oldest loads whose locks, or whose gates' timeouts, have not run out.
pub fn oldest(ctx: &Ctx, count: usize) -> Vec<LoadFacts> {
    let now = host::now();
    let loads = gates::with_kept(|is_kept| {
        LOADS.with(|loads| loads.oldest(count, |lock, load| load.lock_until > now || is_kept(lock)))
    });
    loads.into_iter().map(|(lock, load)| describe(ctx, lock, load, now)).collect()
}

/// How many loads have outlasted their locks, and are still remembered.
pub fn overdue() -> usize {
    let now = host::now();
    LOADS.with(|loads| loads.iter().filter(|(_, load)| load.lock_until <= now).count())
}

fn describe(ctx: &Ctx, lock: LockId, load: Load, now: Millis) -> LoadFacts {
    const LONGEST_CLIENT_NAME: usize = 64;
    let Load { db, key, client, began, .. } = load;
    let name = ctx.client_name(client);
    let name = name.as_ref().map_or(&[][..], |name| name.bytes());
    let name = name[..name.len().min(LONGEST_CLIENT_NAME)].escape_ascii();
    let address = ctx.client_address(client).unwrap_or("gone".into());
    LoadFacts {
        db,
        age: (now - began).max(0),
        client: format!("id={client} name={name} addr={address}"),
        waiters: waiters::count(db, &OwnedStr::new(&key)),
        gate: gates::pattern_of(lock, &key),
        key,
    }
}
