//! `TAGS` and `CACHE.INVALIDATETAG`.

mod cluster;
mod copies;
mod cost;
mod fence;
mod invalidation;
mod migration;
mod naming;
mod repeats;
mod sweep;

use crate::support::Client;
use crate::support::scenes::atomically;

/// Runs the lines and pauses writes with no timer in between, so that no key has been swept.
fn hold_the_sweep<const N: usize>(c: &mut Client, lines: [&str; N]) {
    atomically(c, lines.into_iter().chain(["CLIENT PAUSE 600000 WRITE"]));
}

fn wait_for_the_sweep(c: &mut Client) {
    c.wait_for_stat("cache_tag_sweeps_pending", 0);
}
