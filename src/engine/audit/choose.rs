//! Which reads get a token in place of their hit.

use crate::cache::Entry;
use crate::engine::cache::store;
use crate::engine::change::fence;
use crate::engine::state::Engine;
use crate::engine::timer::{WriteAccess, refuses_writes};
use crate::host::{Context, Key, KeyName};
use crate::key::TAGS;
use crate::load::key_hash;
use crate::time::{Millis, NEVER, SECOND};

/// How often the timer asks whether the server takes writes. It does not tell by itself.
const LOOK_EVERY: Millis = 100;

pub fn configure(engine: &Engine) {
    let has_rules = engine.audit.sampler.with(|sampler| {
        engine.settings.audit.with(|rules| sampler.configure(rules));
        !sampler.is_empty()
    });
    engine.audit.is_on.update(|is_on| is_on && has_rules);
    engine.audit.next_look.set(Millis::MIN);
    if has_rules {
        fence::keep_history(engine);
    }
}

/// The timer's job. Returns when it is next needed.
pub fn keep_up(engine: &Engine, ctx: &mut impl Context, wall_clock: Millis) -> Millis {
    if engine.audit.sampler.with(|sampler| sampler.is_empty()) {
        return NEVER;
    }
    // The timer also runs for each waiter that wakes, and asking the server is slow.
    let now = engine.host.monotonic();
    if engine.audit.next_look.get() <= now {
        engine.audit.next_look.set(now + LOOK_EVERY);
        engine.audit.sampler.with(|sampler| sampler.drop_unclaimed(now));
        let is_on = !engine.host.is_replica() && refuses_writes(&*engine.host, ctx).is_none();
        engine.audit.is_on.set(is_on);
    }
    wall_clock + engine.audit.next_look.get() - now
}

/// Whether `FRESH` is to give nil for this hit, so that the locking read that follows audits it.
#[inline(always)]
pub fn withholds(engine: &Engine, name: KeyName, key: &impl Key) -> bool {
    engine.audit.is_on() && reserve(engine, name, key)
}

#[inline(never)]
fn reserve(engine: &Engine, name: KeyName, key: &impl Key) -> bool {
    let now = engine.host.monotonic();
    engine.audit.sampler.with(|sampler| {
        let is_drawn = sampler.draw(name.bytes(), now, || is_fit(engine, name, key));
        if is_drawn {
            sampler.reserve(key_hash(name.db, name.bytes()), now);
        }
        is_drawn
    })
}

/// Whether a locking read that has something to serve is to load it all the same.
pub fn audits(engine: &Engine, name: KeyName, key: &impl Key, lag: Millis) -> bool {
    if !engine.audit.is_on() {
        return false;
    }
    let is_fit = || is_fit(engine, name, key) && (lag == 0 || !is_newer(engine, name, key, lag));
    engine.audit.sampler.with(|sampler| {
        if sampler.claim(|| key_hash(name.db, name.bytes())) {
            return is_fit();
        }
        sampler.draw(name.bytes(), engine.host.monotonic(), is_fit)
    })
}

fn is_fit(engine: &Engine, name: KeyName, key: &impl Key) -> bool {
    let now = engine.host.now();
    store::state(key, now).is_ok_and(|state| {
        state.is_at_rest(now)
            && (state.content.gone_at() != NEVER || !may_be_dirty(engine, name))
            && WriteAccess::of(&*engine.host) == WriteAccess::Allowed
            && !engine.loads.with(|loads| loads.is_full())
    })
}

/// Whether the cached row may be newer than a view of that age, whose loader could not judge it.
fn is_newer(engine: &Engine, name: KeyName, key: &impl Key, lag: Millis) -> bool {
    let view = engine.moment().earlier_by(lag);
    let tags = key.native::<Entry>().and_then(|entry| entry.tags());
    let tags = tags.into_iter().flat_map(|tags| tags.names()).map(|tag| KeyName::new(TAGS, tag));
    tags.chain([name]).any(|name| fence::changed_since(engine, name, view).is_some())
}

/// The database is behind a dirty key, which looks like any other with no expiry. While a slot
/// arrives, which counts as a change of every key, its queues may still be on another node.
fn may_be_dirty(engine: &Engine, name: KeyName) -> bool {
    engine.backlog.keys() > 0
        || fence::changed_since(engine, name, engine.moment().earlier_by(SECOND)).is_some()
}
