//! The two knobs of the randomised tests, which `make soak` and `make fuzz` turn.

use std::env;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;

fn knob(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

/// Seeded by `CACHEGUARD_SEED`, or by 1.
pub fn rng() -> StdRng {
    let seed = knob("CACHEGUARD_SEED").unwrap_or(1);
    println!("seed {seed}");
    StdRng::seed_from_u64(seed)
}

/// `CACHEGUARD_SECONDS`: the least time for which a test goes on.
pub fn duration() -> Duration {
    Duration::from_secs(knob("CACHEGUARD_SECONDS").unwrap_or(0))
}
