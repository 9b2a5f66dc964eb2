//! The filter's core beside the `fastbloom` and `bloomfilter` crates, with no server.

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use cacheguard::bloom::{Chain, Filter, Spec, Unlimited};
use xxhash_rust::xxh3::xxh3_64;

use crate::report::{self, Report, figure};
use crate::rig::alternate;

type Item = [u8; 16];

/// Each is given items a hundred at a time, which only ours can make use of, and also singly.
/// `fastbloom` gets XXH3 in place of its slower default; `bloomfilter` allows no other hash.
enum Contender {
    Ours(Filter),
    Fastbloom(fastbloom::BloomFilter),
    Bloomfilter(bloomfilter::Bloom<Item>),
}

impl Contender {
    fn add(&mut self, items: &[Item]) -> usize {
        match self {
            Self::Ours(filter) => filter.add(items, |new| _ = black_box(new)).0,
            Self::Fastbloom(filter) => {
                items.iter().filter(|item| filter.insert_hash(xxh3_64(*item))).count()
            }
            Self::Bloomfilter(filter) => {
                items.iter().filter(|item| filter.check_and_set(item)).count()
            }
        }
    }

    fn find(&self, items: &[Item]) -> usize {
        match self {
            Self::Ours(filter) => {
                let mut found = 0;
                filter.serving().contains_each(items, |present| found += usize::from(present));
                found
            }
            _ => self.find_singly(items),
        }
    }

    fn find_singly(&self, items: &[Item]) -> usize {
        match self {
            Self::Ours(filter) => {
                items.iter().filter(|item| filter.serving().contains(*item)).count()
            }
            Self::Fastbloom(filter) => {
                items.iter().filter(|item| filter.contains_hash(xxh3_64(*item))).count()
            }
            Self::Bloomfilter(filter) => items.iter().filter(|item| filter.check(item)).count(),
        }
    }

    fn name_and_bits(&self) -> (&'static str, u64) {
        match self {
            Self::Ours(filter) => ("Cacheguard", filter.memory() * 8),
            Self::Fastbloom(filter) => ("fastbloom", filter.num_bits() as u64),
            Self::Bloomfilter(filter) => ("bloomfilter", filter.len()),
        }
    }
}

/// Returns the nanoseconds for each item, and the sum of `work`'s answers.
fn over(numbers: Range<usize>, mut work: impl FnMut(&[Item]) -> usize) -> (f64, usize) {
    let (count, start) = (numbers.len(), Instant::now());
    let batch =
        |first| std::array::from_fn::<Item, 100, _>(|n| ((first + n) as u128).to_le_bytes());
    let sum = numbers.step_by(100).map(|first| work(black_box(&batch(first)))).sum();
    (start.elapsed().as_nanos() as f64 / count as f64, sum)
}

pub fn run(_: &mut Report) {
    const PROBES: usize = 4_000_000;
    const ROUNDS: usize = 9;
    let columns = [
        "Items",
        "Filter",
        "Error rate",
        "Bits an item",
        "Add",
        "Present",
        "Absent",
        "Add, singly",
        "Present, singly",
    ];
    report::heading("The filter's core, ns for each 16-byte item", &columns);
    for (size, capacity) in [("1M", 1_000_000), ("100M", 100_000_000)] {
        let error_rate = |filter: &Contender| {
            over(capacity..capacity + PROBES, |items| filter.find(items)).1 as f64 / PROBES as f64
        };
        let ours = || {
            let spec = Spec { rate: 0.01, capacity: capacity as u64, expansion: 0 };
            Contender::Ours(Filter::reserved(Chain::new(spec, 1, &Unlimited).unwrap()))
        };
        // The others are sized for the rate that ours is measured to have.
        let mut sample = ours();
        over(0..capacity, |items| sample.add(items));
        let rate = error_rate(&sample);
        let mut filters = [
            ours(),
            Contender::Fastbloom(
                fastbloom::BloomFilter::with_false_pos(rate).expected_items(capacity),
            ),
            Contender::Bloomfilter(bloomfilter::Bloom::new_for_fp_rate(capacity, rate).unwrap()),
        ];
        let (step, mut added) = (capacity / (2 * (ROUNDS + 1)), [0; 3]);
        let [add, add_singly]: [[f64; 3]; 2] = [100, 1].map(|batch| {
            alternate(ROUNDS, |side| {
                added[side] += step;
                over(added[side] - step..added[side], |items| {
                    items.chunks(batch).map(|items| filters[side].add(items)).sum()
                })
                .0
            })
        });
        let look = |numbers: Range<usize>, find: fn(&Contender, &[Item]) -> usize| -> [f64; 3] {
            alternate(ROUNDS, |side| {
                black_box(over(numbers.clone(), |items| find(&filters[side], items))).0
            })
        };
        let present = 0..capacity.min(PROBES);
        let times = [
            add,
            look(present.clone(), Contender::find),
            look(capacity..capacity + PROBES, Contender::find),
            add_singly,
            look(present, Contender::find_singly),
        ];
        for (side, filter) in filters.iter().enumerate() {
            let (name, bits) = filter.name_and_bits();
            let facts = [
                size.into(),
                name.into(),
                format!("{:.2}%", error_rate(filter) * 100.0),
                figure(bits as f64 / capacity as f64),
            ];
            report::row(&[&facts[..], &times.map(|time| figure(time[side]))].concat());
        }
    }
}
