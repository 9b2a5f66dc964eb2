//! The server's families and busiest keys, and the periods in which they are counted.

use crate::cache::Status;
use crate::doctor::Recent;
use crate::engine::stats;
use crate::host::{self, Global, Text};
use crate::observe::{Activity, Count, Counts, Families, KeyEvent, Naming, PERIOD, Top};
use crate::time::Millis;

static FAMILIES: Global<Families> = Global::new(Families::new(Naming::BY_PREFIX));
static TOP: Global<Option<Top>> = Global::new(None);
/// When the last period began and when this one did, on the monotonic clock, with the server's
/// counters at those times.
static PERIODS: Global<Option<[(Millis, Recent); 2]>> = Global::new(None);

pub static SETTING: Text<Naming> = Text::new(c"families", c"", Naming::parse, |naming| {
    FAMILIES.with(|families| families.rename(naming));
});

/// Forgets all that has been counted. This also starts the counting, at load.
pub fn reset() {
    FAMILIES.with(Families::reset);
    TOP.with(|top| *top = Some(Top::new(rand::random())));
    PERIODS.with(|periods| *periods = Some([(host::monotonic(), counters()); 2]));
    host::run_timer_by(host::now() + PERIOD);
}

#[inline(always)]
pub fn answered(key: &[u8], status: Status) {
    stats::answered(status);
    FAMILIES.with(
        #[inline(always)]
        |families| families.count(key, |counts| counts[status] += 1),
    );
}

#[inline]
pub fn count(key: &[u8], add: impl FnOnce(&mut Counts)) {
    FAMILIES.with(|families| families.count(key, add));
}

pub fn note(db: i32, key: &[u8], event: KeyEvent) {
    TOP.with(|top| top.as_mut().map(|top| top.note(db, key, event)));
}

pub fn wait_began(db: i32, key: &[u8]) {
    count(key, |counts| counts[Count::Waits] += 1);
    note(db, key, KeyEvent::Wait);
}

pub fn wait_ended(key: &[u8], took: Millis) {
    count(key, |counts| counts.wait_time.add(took));
}

pub fn read<T>(body: impl FnOnce(&Families) -> T) -> T {
    FAMILIES.with(|families| body(families))
}

pub fn busiest_keys(count: usize) -> Vec<Activity> {
    TOP.with(|top| top.as_ref().map_or(Vec::new(), |top| top.busiest(count)))
}

fn counters() -> Recent {
    Recent {
        wait_timeouts: stats::READ_TIMEOUTS.get(),
        waits_refused: stats::WAITS_REFUSED.get(),
        writes_over_lock: stats::WRITES_OVER_LOCK.get(),
        claims: stats::CLAIMS.get(),
    }
}

/// How far back the recent counts go, and the server's own over that time.
pub fn recent() -> (Millis, Recent) {
    let [(began, then), _] = PERIODS.with(|periods| periods.unwrap_or_default());
    (host::monotonic() - began, counters().since(then))
}

/// The timer's job. Returns when it is next needed.
pub fn keep_time(wall_clock: Millis) -> Millis {
    let now = host::monotonic();
    PERIODS.with(|periods| {
        let [last, this] = periods.get_or_insert_default();
        if now >= this.0 + PERIOD {
            *last = std::mem::replace(this, (now, counters()));
            FAMILIES.with(Families::end_period);
            TOP.with(|top| top.as_mut().map(Top::end_period));
        }
        wall_clock + this.0 + PERIOD - now
    })
}
