//! Spreads expiry times, so that keys written together do not expire together.

use rand::{Rng, RngExt};

use crate::time::{Millis, TEN_YEARS};

/// The most that may be added to a ttl.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jitter(pub Millis);

impl Jitter {
    /// `parts` per million of `ttl`, rounded down, unless that is longer than any ttl.
    pub fn share(ttl: Millis, parts: i64) -> Option<Self> {
        let millis = i128::from(ttl) * i128::from(parts) / 1_000_000;
        (millis <= TEN_YEARS.into()).then_some(Self(millis as Millis))
    }

    pub fn percent(ttl: Millis, percent: i64) -> Self {
        Self(ttl * percent / 100)
    }

    /// Uniform in `[ttl, ttl + jitter]`.
    pub fn draw(self, ttl: Millis, rng: &mut impl Rng) -> Millis {
        ttl + rng.random_range(0..=self.0)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn draws_cover_the_range_evenly_with_both_ends() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut counts = [0; 11];
        for _ in 0..110_000 {
            counts[(Jitter::percent(100, 10).draw(100, &mut rng) - 100) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (9500..10_500).contains(count)), "{counts:?}");
    }
}
