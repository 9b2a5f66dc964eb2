//! Gates on a virtual clock: seeded properties, and the breaker's timelines.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::one::{LOOK_AHEAD, SWEEP_BUDGET};
use super::*;
use crate::cache::BatchId;
use crate::time::{Millis, NEVER};

const START: Millis = 1_000_000;

fn gates(setting: &str) -> Gates {
    let mut gates = Gates::default();
    gates.configure(parse(setting.as_bytes()).unwrap());
    gates
}

impl Gates {
    fn first(&self) -> &Gate {
        self.iter().next().unwrap()
    }

    fn admit_until(&mut self, ends_at: Millis, now: Millis) -> Result<SlotId, Millis> {
        self.admit(Request { lock_ttl: ends_at - now, ..Request::default() }, now)
    }

    fn admit(&mut self, request: Request, now: Millis) -> Result<SlotId, Millis> {
        let admitted = self.for_key(b"k").unwrap().admit(request, QueueView::default(), now);
        admitted.map(Option::unwrap).map_err(|refusal| refusal.retry_in)
    }
}

#[test]
fn no_interval_admits_more_than_rate_times_time_plus_burst() {
    for rate in [1, 7, 6000, 100_000] {
        let (mut gates, mut rng) =
            (gates(&format!("* rate={rate}")), StdRng::seed_from_u64(rate as u64));
        // In thousandths: the excess over the rate of the worst interval that ends now.
        let (mut excess, mut total) = (0, 0);
        for now in START..START + 10_000 {
            excess = (excess - rate).max(0);
            let idle = now > START + 5000 && (now / 1500 % 2 == 0 || rng.random_bool(0.5));
            while !idle && let Ok(slot) = gates.admit_until(now + 1, now) {
                gates.give_back(slot, Outcome::Succeeded, now);
                (excess, total) = (excess + 1000, total + 1);
            }
            assert!(excess <= rate * 1000, "rate {rate} at {now}");
            if now == START + 5000 {
                assert_eq!(total, rate * 5 + rate, "a busy gate admits all that it may");
            }
        }
    }
}

#[test]
fn slots_never_leak_and_a_caller_that_waits_as_told_is_admitted() {
    for seed in 0..300 {
        let mut rng = StdRng::seed_from_u64(seed);
        let limit = rng.random_range(1..6);
        let rate = *[20, 300, 100_000].choose(&mut rng).unwrap();
        let breaker =
            *["", "trip=50% min-loads=3 window=100ms cooldown=30ms"].choose(&mut rng).unwrap();
        let mut gates = gates(&format!("* rate={rate} concurrency={limit} {breaker}"));
        // The model: every load whose token has not come back, with the end of its lock.
        let mut live: Vec<(SlotId, Millis)> = vec![];
        let mut now = START;
        for _ in 0..2000 {
            let (ttl, chosen) = (rng.random_range(1..60), live.choose(&mut rng).map(|load| load.0));
            match (rng.random_range(0..8), chosen) {
                (0..=3, _) => match gates.admit_until(now + ttl, now) {
                    Ok(slot) => live.push((slot, now + ttl)),
                    Err(wait) if rng.random() => {
                        assert!(wait > 0);
                        now += wait;
                        live.push((gates.admit_until(now + ttl, now).unwrap(), now + ttl));
                    }
                    Err(_) => {}
                },
                (4..=5, Some(chosen)) => {
                    let outcome = *[Outcome::Succeeded, Outcome::Failed, Outcome::Cancelled]
                        .choose(&mut rng)
                        .unwrap();
                    gates.give_back(chosen, outcome, now);
                    gates.give_back(chosen, outcome, now);
                    live.retain(|load| load.0 != chosen);
                }
                (6, Some(chosen)) => {
                    assert!(gates.renew(chosen, ttl, now));
                    live.iter_mut()
                        .filter(|load| load.0 == chosen)
                        .for_each(|load| load.1 = now + ttl);
                }
                _ => now += rng.random_range(0..20),
            }
            live.retain(|load| load.1 > now);
            gates.sweep(now);
            assert_eq!(
                (gates.first().in_flight(), gates.first().slots.by_end().count()),
                (live.len(), live.len()),
                "seed {seed}"
            );
            assert!(live.len() <= limit, "seed {seed}");
        }
        assert_eq!(gates.sweep(now + 60), NEVER);
        assert!(gates.first().shed > 0 && gates.first().granted > 0);
    }
}

#[test]
fn a_dead_probe_is_followed_by_another_and_an_old_result_does_not_close_the_breaker() {
    let mut gates = gates("* trip=50% min-loads=2 cooldown=100ms");
    let state = |gates: &Gates, time| gates.first().breaker_state(START + time);
    let admit = |gates: &mut Gates, ttl, time| gates.admit_until(START + time + ttl, START + time);
    let [failed, succeeded, old] = [(); 3].map(|()| admit(&mut gates, 10_000, 0).unwrap());
    gates.give_back(failed, Outcome::Failed, START);
    assert_eq!(state(&gates, 0), "closed", "too few loads to judge");
    gates.give_back(succeeded, Outcome::Succeeded, START);
    assert_eq!((state(&gates, 0), admit(&mut gates, 50, 40)), ("open", Err(60)));

    admit(&mut gates, 50, 100).unwrap();
    gates.give_back(old, Outcome::Succeeded, START + 110);
    assert_eq!((state(&gates, 110), admit(&mut gates, 50, 110)), ("half-open", Err(140)));

    assert_eq!((admit(&mut gates, 50, 150), state(&gates, 150)), (Err(100), "open"));
    let probe = admit(&mut gates, 50, 250).unwrap();
    gates.give_back(probe, Outcome::Succeeded, START + 260);
    assert_eq!(state(&gates, 260), "closed");
}

#[test]
fn failures_leave_the_window() {
    let mut gates = gates("* trip=100% min-loads=2 window=1s");
    for (time, state) in [(0, "closed"), (1000, "closed"), (1899, "open")] {
        let slot = gates.admit_until(NEVER, START + time).unwrap();
        gates.give_back(slot, Outcome::Failed, START + time);
        assert_eq!(gates.first().breaker_state(START + time), state);
    }
}

#[test]
fn a_refusal_looks_at_few_loads_however_many_are_in_flight() {
    let mut gates = gates("* rate=1000000");
    for id in 0..10_000 {
        gates.admit_until(START + 1 + id, START).unwrap();
    }
    gates.configure(parse(b"* concurrency=5 trip=50% min-loads=1000").unwrap());
    assert_eq!(gates.admit_until(NEVER, START), Err(1 + LOOK_AHEAD as Millis));
}

#[test]
fn loads_that_end_together_are_swept_in_slices_and_hold_nobody_back() {
    let mut gates = gates("* concurrency=20000");
    (0..20_000).for_each(|_| _ = gates.admit_until(START + 10, START).unwrap());
    gates.admit_until(START + 20, START + 10).unwrap();
    assert_eq!(gates.first().in_flight(), 20_001 - SWEEP_BUDGET);
    while gates.sweep(START + 10) <= START + 10 {}
    assert_eq!((gates.first().in_flight(), gates.first().failed), (1, 20_000));
}

#[test]
fn the_longest_match_wins_and_a_literal_wins_a_tie() {
    let mut gates = gates("*; {*}*; {*}user:*; {a}user:*; {ab}u*; user:*");
    for (key, pattern) in [
        ("{u17}user:42", "{*}user:*"),
        ("{a}user:1", "{a}user:*"),
        ("{ab}user:1", "{*}user:*"),
        ("{ab}ux", "{ab}u*"),
        ("{u17}post:1", "{*}*"),
        ("{}user:1", "*"),
        ("{user:1", "*"),
        ("user:{1}", "user:*"),
    ] {
        assert_eq!(
            gates.for_key(key.as_bytes()).unwrap().spec.pattern.text(),
            pattern.as_bytes(),
            "{key}"
        );
    }
}

#[test]
fn a_batch_is_one_load_that_fails_once_at_most_and_leaves_nothing_behind() {
    for seed in 0..200 {
        let (mut gates, mut rng) = (gates("* concurrency=1"), StdRng::seed_from_u64(seed));
        let size = rng.random_range(1..6);
        let request =
            Request { batch: Some(BatchId::of(b"page")), lock_ttl: 10, ..Request::default() };
        let mut out: Vec<_> = (0..size).map(|_| gates.admit(request, START).unwrap()).collect();
        let mut failed = false;
        while !out.is_empty() && rng.random_ratio(9, 10) {
            assert_eq!(gates.admit_until(NEVER, START), Err(10));
            let outcome = *[Outcome::Succeeded, Outcome::Failed].choose(&mut rng).unwrap();
            failed |= outcome == Outcome::Failed;
            gates.give_back(out.swap_remove(rng.random_range(0..out.len())), outcome, START);
        }
        assert_eq!(gates.first().in_flight(), usize::from(!out.is_empty()));
        gates.sweep(START + 10);
        assert_eq!((gates.first().failed, gates.memory()), ((failed || !out.is_empty()).into(), 0));
    }
}
