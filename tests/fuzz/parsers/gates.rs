//! A gate setting is refused, or works, also when it replaces another under load.

use cacheguard::gate::{self, Gates, Outcome};
use xxhash_rust::xxh3::xxh3_64;

use super::{Bytes, Parser, accepted, split};

pub const PARSER: Parser = Parser { valid: || vec![split(VALID)], check };

const VALID: &str = "a:* rate = 1000 concurrency = 2 trip = 50% min-loads = 2 window = 10s \
                     cooldown = 5s ; * rate=5 window=1m0s cooldown=PT1S";

fn check(words: &[Bytes]) -> bool {
    let text = words.join(&b' ');
    accepted(gate::parse(&text), |specs| {
        let other = gate::parse(VALID.as_bytes()).unwrap();
        // The text decides the pace too, so that an input always runs the same way.
        let (mut gates, mut now, mut pace) = (Gates::new(), 0, xxh3_64(&text));
        for specs in [other.clone(), specs, other] {
            gates.configure(specs);
            for outcome in [Outcome::Failed, Outcome::Succeeded, Outcome::Failed].repeat(2) {
                now += [1, 100, 5000][(pace % 3) as usize];
                pace /= 3;
                match gates.admit(b"a:1", now as u64, now + 300, now) {
                    Ok(()) => gates.end(now as u64, outcome, now),
                    Err(wait) => assert!(wait > 0),
                }
            }
        }
    })
}
