//! From a capacity and an error rate to a geometry.
//!
//! The classic formula, `-ln(rate) / ln(2)^2` bits per item, under-sizes a blocked filter: some
//! blocks get more than their share of items, and the crowded ones dominate the error rate (Putze,
//! Sanders and Singler, "Cache-, Hash- and Space-Efficient Bloom Filters"). Spreading an item over
//! more blocks evens that out, at a cache miss each. So a layer takes 4.5% more than the classic
//! size, and then the smallest spread that keeps the promise.
//!
//! Geometries are stored, so a better formula here breaks no stored filter.

use std::f64::consts::LN_2;

use super::layer::{BLOCK_BITS, Geometry, MAX_PROBES, MAX_SPREAD};

/// The lowest error rate that a filter may promise. Later layers go lower, and must stay well
/// above the chance that two items have the same 128-bit hash.
pub const MIN_RATE: f64 = 1e-20;

const ALLOWANCE: f64 = 1.045;
/// The filter's own fields come out of the allowance.
const HEADER_BITS: f64 = 320.0 * 8.0;

/// A geometry that errs at `rate` or less with `capacity` items. If it would have more blocks than
/// can be counted, returns roughly its size in bytes.
pub fn geometry(capacity: u64, rate: f64) -> Result<Geometry, u64> {
    let classic = capacity as f64 * -rate.ln() / (LN_2 * LN_2);
    let allowed = ((classic * ALLOWANCE - HEADER_BITS) / BLOCK_BITS).floor();
    let mut blocks = allowed.max((classic / BLOCK_BITS).ceil()) as u64;
    loop {
        let counted = u32::try_from(blocks).map_err(|_| (classic / 8.0) as u64)?;
        let mut candidates = candidates(counted, -rate.log2());
        if let Some(found) = candidates.find(|&geometry| bound(geometry, capacity) <= rate) {
            return Ok(found);
        }
        blocks += 1 + blocks / 512;
    }
}

/// The ways to set about `ideal` bits per item, fastest first.
fn candidates(blocks: u32, ideal: f64) -> impl Iterator<Item = Geometry> {
    let spreads = (1..=MAX_SPREAD).filter(move |&spread| f64::from(spread) < ideal + 1.0);
    spreads.flat_map(move |spread| {
        let fewest = (ideal / f64::from(spread)) as u8;
        (fewest.max(1)..=(fewest + 1).min(MAX_PROBES)).map(move |probes| Geometry {
            blocks,
            spread,
            probes,
        })
    })
}

/// An error rate that nearly every filter of this geometry stays below. One filter's rate strays
/// from the mean by about `bits per item / sqrt(bits)` of it, which matters in small ones.
fn bound(geometry: Geometry, items: u64) -> f64 {
    let per_item = f64::from(geometry.spread) * f64::from(geometry.probes);
    let stray = per_item / (f64::from(geometry.blocks) * BLOCK_BITS).sqrt();
    mean_rate(geometry, items) * (0.01 + 2.0 * stray).exp()
}

/// The chance that an item never added finds all its bits set.
///
/// In one block, by inclusion and exclusion over the distinct bits that it probes. Block loads are
/// binomial, so the chance that some given bits are all still clear has a closed form.
fn mean_rate(geometry: Geometry, items: u64) -> f64 {
    let visits = items as f64 * f64::from(geometry.spread);
    let all_clear = |bits: usize| {
        let hit = 1.0 - (1.0 - bits as f64 / BLOCK_BITS).powi(geometry.probes.into());
        (visits * (-hit / f64::from(geometry.blocks)).ln_1p()).exp()
    };
    // subsets[i] is the mean number of ways to choose i of the distinct bits probed so far.
    let mut subsets = [0.0; MAX_PROBES as usize + 1];
    subsets[0] = 1.0;
    for _ in 0..geometry.probes {
        for i in (1..subsets.len()).rev() {
            let fresh = 1.0 - (i - 1) as f64 / BLOCK_BITS;
            subsets[i] += subsets[i - 1] * fresh - subsets[i] * i as f64 / BLOCK_BITS;
        }
    }
    let terms = subsets.iter().enumerate().map(|(i, ways)| ways * all_clear(i));
    let all_set = terms.rev().fold(0.0, |rest, term| term - rest);
    all_set.abs().powi(geometry.spread.into())
}
