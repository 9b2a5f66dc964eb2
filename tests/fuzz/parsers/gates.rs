//! A gate setting is refused, or works, also when it replaces another under load.

use cacheguard::gate::{self, Gates, Outcome, QueueView, Request};
use cacheguard::observe::{Count, Families, Naming};
use cacheguard::time::HOUR;
use xxhash_rust::xxh3::xxh3_64;

use super::{Bytes, Parser, accepted, split};

pub const PARSER: Parser = Parser { valid: || vec![split(VALID)], check };

const VALID: &str = "a:* rate = 1000 concurrency = 2 trip = 50% min-loads = 2 window = 10s \
                     cooldown = 5s ; {*}b* concurrency=1 queue=10 timeout=1m0s ; \
                     * rate=5 cooldown=PT1S enforce=no";

fn check(words: &[Bytes]) -> bool {
    let text = words.join(&b' ');
    // `cache.families` is made of the same patterns.
    let patterns: Vec<_> = words.iter().filter(|word| word.ends_with(b"*")).cloned().collect();
    accepted(Naming::parse(&patterns.join(&b';')), |naming| {
        let mut families = Families::new(naming);
        words.iter().for_each(|key| families.count(key, |counts| counts[Count::Loads] += 1));
        let counted = families.all().into_iter().map(|family| family.total[Count::Loads]);
        assert_eq!(counted.sum::<u64>(), words.len() as u64);
    });
    accepted(gate::parse(&text), |specs| {
        let other = gate::parse(VALID.as_bytes()).unwrap();
        // The text decides the keys and the pace too, so that an input always runs the same way.
        let (mut gates, mut now, mut choices) = (Gates::default(), 0, xxh3_64(&text));
        for specs in [other.clone(), specs, other] {
            gates.configure(specs);
            for outcome in [Some(Outcome::Failed), Some(Outcome::Succeeded), None].repeat(2) {
                now += [1, 100, 5000][(choices % 3) as usize];
                let key = ["a:1", "{t}b", "c"][(choices / 3 % 3) as usize];
                choices /= 9;
                let Some(gate) = gates.for_key(key.as_bytes()) else { continue };
                let request = Request { lock_ttl: 300, ..Request::default() };
                let admitted = gate.admit(request, QueueView::default(), now);
                match (admitted, outcome) {
                    (Err(refusal), _) => assert!(refusal.retry_in > 0 && gate.spec.limits.enforce),
                    (Ok(slot), Some(outcome)) => gates.give_back(slot.unwrap(), outcome, now),
                    (Ok(_), None) => {}
                }
            }
        }
        // No timeout is longer than an hour.
        gates.sweep(now + 2 * HOUR);
        assert!(!gates.has_loads());
    })
}
