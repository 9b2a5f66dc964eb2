//! A filter's dump or stored shape is refused, or gives a working filter.

use cacheguard::bloom::{Chain, Chunk, Filter, Spec, Unlimited};
use xxhash_rust::xxh3::xxh3_64;

use super::{Bytes, LARGEST_FILTER, Parser};

pub const PARSER: Parser = Parser { valid, check };

/// Gives a chunk of a dump the checksum of what it now holds.
pub fn reseal(chunk: &mut [u8]) {
    if let Some((body, checksum)) = chunk.split_last_chunk_mut() {
        *checksum = xxh3_64(body).to_le_bytes();
    }
}

fn add(filter: &mut Filter, item: &[u8]) -> bool {
    filter.add(&[item], |_| ()).0 == 1
}

fn valid() -> Vec<Vec<Bytes>> {
    let chain = Chain::new(Spec { rate: 0.01, capacity: 20, expansion: 2 }, 7, &Unlimited);
    let mut source = Filter::reserved(chain.unwrap());
    for item in 0..100 {
        if !add(&mut source, &[item]) {
            source.make_room(&[item], &Unlimited, drop).unwrap();
        }
    }
    let (cursor, header) = source.dump(0).unwrap();
    vec![vec![header, source.dump(cursor).unwrap().1], vec![source.shape()]]
}

fn allocated(mut filter: Filter) -> Option<Filter> {
    (filter.memory() <= LARGEST_FILTER).then(|| {
        filter.allocate().unwrap();
        filter
    })
}

fn from_chunks(chunks: &[Bytes]) -> Option<Filter> {
    let mut copy = None;
    for mut chunk in chunks.iter().cloned() {
        reseal(&mut chunk);
        let cursor = chunk.as_chunks().0.get(1).map_or(1, |word| u64::from_le_bytes(*word));
        match Chunk::parse(cursor, &chunk).ok()? {
            Chunk::Header(filter) => copy = Some(allocated(filter)?),
            Chunk::Bits(slice) => _ = copy.as_mut()?.load(&slice),
        }
    }
    copy
}

fn check(parts: &[Bytes]) -> bool {
    let from_shape = || allocated(Filter::from_shape(parts.first()?).ok()?);
    let Some(mut copy) = from_chunks(parts).or_else(from_shape) else { return false };
    assert!(!add(&mut copy, b"new") || copy.serving().contains(b"new"));
    let shape = copy.shape();
    assert!(Filter::from_shape(&shape).is_ok(), "cannot reload {}", shape.escape_ascii());
    true
}
