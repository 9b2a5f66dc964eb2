//! The names of a tag's keys, at about five bytes above each name.
//!
//! Names are packed into buckets of a few hundred bytes, each for a range of hashes, as
//! `database, length, name` with the numbers in LEB128. A full bucket splits in two, so nothing ever
//! pauses to rehash. A name may be in twice: `RESTORE ... REPLACE` adds it before it removes it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use xxhash_rust::xxh3::xxh3_64_with_seed;

const BUCKET_BYTES: usize = 512;

/// Each key's database and name.
pub type Keys = Vec<(i32, Box<[u8]>)>;

#[derive(Debug, Default)]
pub struct KeySet {
    /// For the hashes below all the others. Most tags need no more.
    first: Box<[u8]>,
    /// By the lowest hash of each.
    rest: BTreeMap<u64, Box<[u8]>>,
    len: u32,
    /// So that nobody can choose names that fill one bucket. It decides only the sweep's order.
    seed: u32,
}

fn hash(name: &[u8], seed: u32) -> u64 {
    xxh3_64_with_seed(name, seed.into())
}

fn pack(db: i32, name: &[u8], out: &mut Vec<u8>) {
    for number in [db.cast_unsigned().into(), name.len() as u64] {
        leb128::write::unsigned(out, number).expect("a vector takes any bytes");
    }
    out.extend_from_slice(name);
}

/// Each key's database and name, and all of its bytes in the bucket.
fn unpack(mut bucket: &[u8]) -> impl Iterator<Item = (i32, &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let start = bucket;
        let db = leb128::read::unsigned(&mut bucket).ok()? as i32;
        let len = leb128::read::unsigned(&mut bucket).ok()? as usize;
        let name = bucket.split_off(..len)?;
        Some((db, name, &start[..start.len() - bucket.len()]))
    })
}

impl KeySet {
    pub fn new(seed: u32) -> Self {
        Self { seed, ..Self::default() }
    }

    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    fn bucket(&mut self, name: &[u8]) -> (u64, &mut Box<[u8]>) {
        let found = self.rest.range_mut(..=hash(name, self.seed)).next_back();
        found.map_or((0, &mut self.first), |(lowest, bucket)| (*lowest, bucket))
    }

    pub fn insert(&mut self, db: i32, name: &[u8]) {
        self.len += 1;
        let seed = self.seed;
        let (_, bucket) = self.bucket(name);
        let mut bytes = Vec::with_capacity(bucket.len() + name.len() + 2);
        bytes.extend_from_slice(bucket);
        pack(db, name, &mut bytes);
        let upper = split_if_full(&mut bytes, seed);
        *bucket = bytes.into();
        self.rest.extend(upper);
    }

    /// Removes it once, if it is there.
    pub fn remove(&mut self, db: i32, name: &[u8]) {
        let (lowest, bucket) = self.bucket(name);
        let mut end = 0;
        let found = unpack(bucket).find(|key| {
            end += key.2.len();
            (key.0, key.1) == (db, name)
        });
        let Some(start) = found.map(|key| end - key.2.len()) else { return };
        *bucket = [&bucket[..start], &bucket[end..]].concat().into();
        if bucket.is_empty() {
            self.rest.remove(&lowest);
        }
        self.len -= 1;
    }

    /// The keys of the first bucket from `cursor` on, which starts at 0, and the next cursor. A key
    /// that is in the set throughout is returned.
    pub fn scan(&self, cursor: u64) -> (Keys, Option<u64>) {
        let found =
            if cursor == 0 { Some((&0, &self.first)) } else { self.rest.range(cursor..).next() };
        let Some((&lowest, bucket)) = found else { return (Vec::new(), None) };
        let next = self.rest.range((Excluded(lowest), Unbounded)).next().map(|(lowest, _)| *lowest);
        (unpack(bucket).map(|(db, name, _)| (db, name.into())).collect(), next)
    }
}

/// Takes out the keys with the higher hashes, and returns them with the lowest of those.
fn split_if_full(bucket: &mut Vec<u8>, seed: u32) -> Option<(u64, Box<[u8]>)> {
    if bucket.len() <= BUCKET_BYTES {
        return None;
    }
    let mut keys: Vec<_> =
        unpack(bucket).map(|(_, name, bytes)| (hash(name, seed), bytes)).collect();
    keys.sort_unstable();
    let middle = keys[keys.len() / 2].0;
    let (lower, upper) = keys.split_at(keys.partition_point(|(hash, _)| *hash < middle));
    let join = |keys: &[(u64, &[u8])]| keys.iter().map(|key| key.1).collect::<Vec<_>>().concat();
    let (lower, upper) = (join(lower), join(upper));
    (!lower.is_empty()).then(|| {
        *bucket = lower;
        (middle, upper.into())
    })
}
