//! The keys with the most loads and waits, in fixed memory.
//!
//! A key's hash picks a set of a few slots. A key that is not in its set takes one off the weight of
//! the lightest there, and has the slot once that is zero, as in Misra and Gries's count of frequent
//! items. So a flood of keys that come once wears out only one slot in each set. A key is counted
//! from when it got its slot, so its counts may be too low, but never too high.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Name, shortened};

const SETS: usize = 256;
const SLOTS: usize = 4;

#[derive(Clone, Copy)]
pub enum KeyEvent {
    Load,
    Wait,
    /// A fill was refused.
    Refusal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub db: i32,
    pub key: Name,
    pub loads: u64,
    pub waits: u64,
    pub refused: u64,
}

#[derive(Clone, Default)]
struct Slot {
    hash: u64,
    /// Zero for a free slot.
    weight: u32,
    db: i32,
    key: Name,
    /// For the last period and this one, by [`KeyEvent`].
    counts: [[u32; 3]; 2],
}

pub struct Top {
    sets: Box<[[Slot; SLOTS]]>,
    seed: u64,
    /// Slots of the same weight are worn out in turn, which gives a new key time to come again.
    turn: usize,
}

impl Top {
    pub fn new(seed: u64) -> Self {
        Self { sets: vec![Default::default(); SETS].into(), seed, turn: 0 }
    }

    pub fn note(&mut self, db: i32, key: &[u8], event: KeyEvent) {
        let hash = xxh3_64_with_seed(key, self.seed ^ u64::from(db.cast_unsigned()));
        let set = &mut self.sets[hash as usize % SETS];
        let slot = match set.iter().position(|slot| slot.hash == hash) {
            Some(index) => &mut set[index],
            None => {
                self.turn = self.turn.wrapping_add(1);
                let in_turn = (0..SLOTS).map(|step| (self.turn % SLOTS + step) % SLOTS);
                let slot = &mut set[in_turn.min_by_key(|&index| set[index].weight).unwrap_or(0)];
                if slot.weight > 1 {
                    slot.weight -= 1;
                    return;
                }
                *slot = Slot { hash, db, key: shortened(key), ..Slot::default() };
                slot
            }
        };
        slot.weight = slot.weight.saturating_add(1);
        let count = &mut slot.counts[1][event as usize];
        *count = count.saturating_add(1);
    }

    /// Forgets the period before this one.
    pub fn end_period(&mut self) {
        for slot in self.sets.iter_mut().flatten() {
            slot.counts = [slot.counts[1], [0; 3]];
            slot.weight = slot.weight.min(slot.counts[0].into_iter().fold(0, u32::saturating_add));
            if slot.weight == 0 {
                *slot = Slot::default();
            }
        }
    }

    /// The `count` keys with the most loads and waits, busiest first.
    pub fn busiest(&self, count: usize) -> Vec<Activity> {
        let activity = |Slot { db, key, counts: [last, this], .. }: &Slot| {
            let [loads, waits, refused] =
                [0, 1, 2].map(|n| u64::from(last[n]) + u64::from(this[n]));
            Activity { db: *db, key: key.clone(), loads, waits, refused }
        };
        let mut all: Vec<_> = self.sets.iter().flatten().map(activity).collect();
        all.retain(|it| it.loads + it.waits > 0);
        all.sort_unstable_by(|a, b| (b.loads + b.waits, &a.key).cmp(&(a.loads + a.waits, &b.key)));
        all.truncate(count);
        all
    }
}
