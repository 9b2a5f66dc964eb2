//! Seeds are fixed, so each figure here is the same on every run.

use std::f64::consts::LN_2;

use super::*;

const FAR: u64 = 1 << 40;

/// The share of `probes` strangers that pass, in each of `filters` filters with `count` items.
fn measure(spec: Spec, count: u64, filters: u64, probes: u64) -> f64 {
    let passed = (0..filters).map(|seed| {
        let mut filter = Filter::reserved(Chain::new(spec, seed, &Unlimited).unwrap());
        add(&mut filter, 0..count).unwrap();
        assert_holds(&filter, 0..count);
        positives(&filter, FAR..FAR + probes)
    });
    passed.sum::<u64>() as f64 / (filters * probes) as f64
}

#[test]
fn the_rate_holds_at_every_capacity() {
    for rate in [0.25, 0.1, 0.03, 0.01, 0.001] {
        for capacity in (1..=110).chain([200, 500, 1000, 3000, 10_000]) {
            let probes = (100.0 / rate) as u64;
            let filters = if rate < 0.01 { 2 } else { 10 };
            let measured =
                measure(Spec { rate, capacity, expansion: 0 }, capacity, filters, probes);
            let noise = 2.0 * (rate / (filters * probes) as f64).sqrt();
            assert!(measured <= rate + noise, "{measured} for {rate} at capacity {capacity}");
        }
    }
}

#[test]
fn a_low_rate_holds_in_tiny_filters() {
    for capacity in [1, 10, 22, 100] {
        let measured = measure(Spec { rate: 1e-4, capacity, expansion: 0 }, capacity, 20, 50_000);
        assert!(measured <= 1e-4, "{measured} at capacity {capacity}");
    }
}

/// The manual's table. The first row is the classic case.
#[test]
fn published_figures() {
    for (rate, capacity, expansion, count, probes) in [
        (0.03, 1_000_000, 0, 1_000_000, 100_000),
        (0.01, 1_000_000, 0, 1_000_000, 1_000_000),
        (0.001, 1_000_000, 0, 1_000_000, 1_000_000),
        (0.01, 10_000, 0, 10_000, 1_000_000),
        (0.01, 1_000_000, 2, 1_000_000, 1_000_000),
        (0.01, 100, 2, 1_000_000, 1_000_000),
    ] {
        let mut filter = Filter::reserved(chain(rate, capacity, expansion, 1));
        add(&mut filter, 1..count + 1).unwrap();
        assert_holds(&filter, 1..count + 1);
        let measured = positives(&filter, count + 1..count + 1 + probes) as f64 / probes as f64;
        println!("{rate} {capacity} by {expansion}: {measured}, {} bytes", filter.memory());
        assert!((rate / 4.0..=rate).contains(&measured));
    }
}

#[test]
fn the_rate_holds_after_growth() {
    for (rate, capacity, expansion, count) in
        [(0.01, 100, 2, 200_000), (0.01, 1, 2, 5000), (0.25, 50, 1, 5000), (0.03, 10, 10, 111_110)]
    {
        let measured = measure(Spec { rate, capacity, expansion }, count, 2, 50_000);
        assert!(measured <= rate, "{measured} for {rate} from {capacity} by {expansion}");
    }
}

#[test]
fn bits_stay_within_five_percent_of_the_classic_formula() {
    for step in 0..=200 {
        let rate = 0.25 * (MIN_RATE / 0.25).powf(f64::from(step) / 200.0);
        for capacity in [10_000, 10_007, 12_345, 50_000, 1_000_000, 1 << 30] {
            let classic = capacity as f64 * -rate.ln() / (LN_2 * LN_2);
            let geometry = sizing::geometry(capacity, rate).unwrap();
            let ratio = f64::from(geometry.blocks) * 512.0 / classic;
            assert!(ratio <= 1.05, "{ratio} for {rate} at {capacity}: {geometry:?}");
        }
    }
    assert!(Filter::reserved(chain(0.01, 1_000_000, 0, 1)).memory() <= 1_260_000);
}

#[test]
fn large_filters_touch_few_cache_lines() {
    let spread = |rate| sizing::geometry(1_000_000, rate).unwrap().spread;
    assert_eq!([0.03, 0.01, 1e-3, 1e-4, 1e-6].map(spread), [1, 1, 2, 2, 3]);
}

#[test]
fn the_most_extreme_filter_grows_to_the_last_layer_and_then_refuses() {
    let mut filter = Filter::reserved(chain(MIN_RATE, 1, 1, 1));
    assert_eq!(add(&mut filter, 0..2000), Err(Refusal::TooManyLayers));
    assert_holds(&filter, 0..1024);
    assert_eq!(positives(&filter, 1024..1100), 0);
}

#[test]
fn bits_past_two_to_the_32_are_used() {
    let mut filter = Filter::reserved(chain(0.01, 1 << 30, 0, 1));
    add(&mut filter, 0..5000).unwrap();
    assert_holds(&filter, 0..5000);
    let mut tail = Vec::new();
    filter.read(1 << 30, 8 << 20, &mut tail);
    assert!(tail.iter().any(|&byte| byte != 0));
}

#[test]
fn another_seed_has_other_false_positives() {
    let [first, second] = [1, 2].map(|seed| {
        let mut filter = Filter::reserved(chain(0.01, 1000, 0, seed));
        add(&mut filter, 0..1000).unwrap();
        filter
    });
    let mut fooled = items(FAR..FAR + 50_000);
    fooled.retain(|item| first.serving().contains(item.as_bytes()));
    let both = fooled.iter().filter(|item| second.serving().contains(item.as_bytes())).count();
    assert!(fooled.len() > 300 && both < 20, "{both} of {}", fooled.len());
}
