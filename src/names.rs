//! The 64-bit hashes of some keys' names, by database, at about 15 bytes each.

use hashbrown::HashTable;

/// A table that grows to this is split, so that no rehash stalls the server.
const LARGEST_WHOLE: usize = 1 << 15;
const PARTS: usize = 256;

/// A hash may be in several times.
#[derive(Default)]
pub struct Names(Vec<Database>);

struct Database {
    number: i32,
    len: usize,
    tables: Vec<HashTable<u64>>,
}

impl Database {
    #[inline(always)]
    fn index(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.tables.len() - 1)
    }

    #[inline(always)]
    fn contains(&self, hash: u64) -> bool {
        self.len > 0 && self.tables[self.index(hash)].find(hash, |&it| it == hash).is_some()
    }

    #[inline]
    fn insert(&mut self, hash: u64) {
        let index = self.index(hash);
        self.tables[index].insert_unique(hash, hash, |&it| it);
    }
}

impl Names {
    pub fn len(&self) -> usize {
        self.0.iter().map(|db| db.len).sum()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|db| db.len == 0)
    }

    pub fn contains(&self, db: i32, hash: u64) -> bool {
        self.0.iter().any(|it| it.number == db && it.contains(hash))
    }

    #[inline(always)]
    pub fn contains_anywhere(&self, hash: u64) -> bool {
        self.0.iter().any(|db| db.contains(hash))
    }

    /// The databases that have it.
    pub fn holders(&self, hash: u64) -> Vec<i32> {
        self.0.iter().filter(|db| db.contains(hash)).map(|db| db.number).collect()
    }

    pub fn insert(&mut self, number: i32, hash: u64) {
        let index = self.0.iter().position(|db| db.number == number).unwrap_or_else(|| {
            self.0.push(Database { number, len: 0, tables: vec![HashTable::new()] });
            self.0.len() - 1
        });
        let db = &mut self.0[index];
        if db.len == LARGEST_WHOLE && db.tables.len() == 1 {
            let whole = std::mem::replace(&mut db.tables, vec![HashTable::new(); PARTS]);
            whole.into_iter().flatten().for_each(|hash| db.insert(hash));
        }
        db.len += 1;
        db.insert(hash);
    }

    pub fn insert_once(&mut self, db: i32, hash: u64) {
        if !self.contains(db, hash) {
            self.insert(db, hash);
        }
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, number: i32, hash: u64) -> bool {
        let Some(db) = self.0.iter_mut().find(|db| db.number == number) else { return false };
        let index = db.index(hash);
        let table = &mut db.tables[index];
        let Ok(found) = table.find_entry(hash, |&it| it == hash) else { return false };
        found.remove();
        if table.num_buckets() > 256.max(8 * table.len()) {
            table.shrink_to(2 * table.len(), |&it| it);
        }
        db.len -= 1;
        if db.len == 0 && db.tables.len() > 1 {
            db.tables = vec![HashTable::new()];
        }
        true
    }

    pub fn retain(&mut self, keeps: impl Fn(i32) -> bool) {
        self.0.retain(|db| keeps(db.number));
    }

    pub fn renumber(&mut self, new: impl Fn(i32) -> i32) {
        self.0.iter_mut().for_each(|db| db.number = new(db.number));
    }

    pub fn part_count(&self) -> usize {
        self.0.iter().map(|db| db.tables.len()).sum()
    }

    /// Its parts, each with its database. They stay in this order while nothing is added or dropped.
    pub fn parts(&self) -> impl Iterator<Item = (i32, &HashTable<u64>)> {
        self.0.iter().flat_map(|db| db.tables.iter().map(|table| (db.number, table)))
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn it_holds_each_name_through_a_split_and_gives_its_memory_back() {
        let mut names = Names::default();
        let hashes = || (0..3 * LARGEST_WHOLE).map(|n| xxh3_64(&n.to_le_bytes()));
        hashes().for_each(|hash| names.insert(3, hash));
        assert!(hashes().all(|hash| names.contains(3, hash) && !names.contains(0, hash)));
        assert_eq!((names.part_count(), names.contains_anywhere(7)), (PARTS, false));
        assert!(hashes().all(|hash| names.remove(3, hash) && !names.remove(3, hash)));
        assert!(names.is_empty() && names.parts().all(|(_, table)| table.capacity() == 0));
    }
}
