mod accuracy;
mod formats;
mod rebuild;

use std::ops::Range;

use super::*;

fn chain(rate: f64, capacity: u64, expansion: u16, seed: u64) -> Chain {
    Chain::new(Spec { rate, capacity, expansion }, seed, &Unlimited).unwrap()
}

fn guarding(chain: Chain) -> Filter {
    let mut filter = Filter::reserved(chain);
    filter.vouch_for().unwrap();
    filter
}

fn items(ids: Range<u64>) -> Vec<String> {
    ids.map(|id| id.to_string()).collect()
}

/// Adds as a command does, up to the first refusal.
fn add(filter: &mut Filter, ids: Range<u64>) -> Result<(), Refusal> {
    let items = items(ids);
    let mut rest = &items[..];
    loop {
        let (taken, _) = filter.add(rest, |_| ());
        rest = &rest[taken..];
        let Some(stuck) = rest.first() else { return Ok(()) };
        filter.make_room(stuck.as_bytes(), &Unlimited, drop)?;
    }
}

fn positives(filter: &Filter, ids: Range<u64>) -> u64 {
    let mut count = 0;
    filter.serving().contains_each(&items(ids), |found| count += u64::from(found));
    count
}

#[track_caller]
fn assert_holds(filter: &Filter, ids: Range<u64>) {
    assert_eq!(positives(filter, ids.clone()), ids.end - ids.start, "a false negative");
}

fn stored(filter: &Filter) -> (Vec<u8>, Vec<u8>) {
    let mut bits = Vec::new();
    filter.for_each_chunk(|_, chunk| bits.extend(chunk));
    (filter.shape(), bits)
}
