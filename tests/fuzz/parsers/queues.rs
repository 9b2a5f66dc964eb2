//! A stored queue is refused, or delivers every item.

use cacheguard::queue::Queue;
use cacheguard::time::NEVER;

use super::{Bytes, Parser};

pub const PARSER: Parser = Parser { valid, check };

fn valid() -> Vec<Vec<Bytes>> {
    let mut queue = Queue::default();
    for (sequence, key) in (1..).zip(["a", "b", "c", "d", "a", "b"]) {
        queue.write(key.as_bytes(), Some(b"v"), sequence * 10);
        if sequence <= 3 {
            queue.claim(key.as_bytes(), 1000);
        }
    }
    vec![queue.iter().map(|(_, item)| item.encode().to_vec()).collect()]
}

fn check(records: &[Bytes]) -> bool {
    let mut queue = Queue::after(100).unwrap();
    let mut items = records.iter().zip(0..=u8::MAX);
    if !items.all(|(record, key)| queue.restore(&[key], record, Some(b"v")).is_some()) {
        return false;
    }
    // The claims that were stored are acknowledged, and then all that is left.
    for (key, sequence) in (0..4).flat_map(|key| [10, 20, 30].map(|sequence| (key, sequence))) {
        queue.ack(&[key], sequence);
    }
    for key in queue.claimable(NEVER).cloned().collect::<Vec<_>>() {
        let sequence = queue.claim(&key, 0).unwrap().sequence;
        queue.ack(&key, sequence);
    }
    assert!(queue.is_empty() && queue.memory() == 0, "{queue:?}");
    true
}
