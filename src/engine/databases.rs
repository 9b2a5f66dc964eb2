//! Lets what is kept about a key outside the keyspace follow it through `SWAPDB`, in constant time.
//! It is filed under the identity of the key's data set, which is the number that it had at first.

use std::collections::BTreeMap;

/// Only the databases that have been swapped are in these.
#[derive(Default)]
pub struct Databases {
    identities: BTreeMap<i32, i32>,
    numbers: BTreeMap<i32, i32>,
}

impl Databases {
    pub fn identity(&self, number: i32) -> i32 {
        self.identities.get(&number).copied().unwrap_or(number)
    }

    pub fn number(&self, identity: i32) -> i32 {
        self.numbers.get(&identity).copied().unwrap_or(identity)
    }

    pub fn swap(&mut self, first: i32, second: i32) {
        for (number, identity) in [(first, self.identity(second)), (second, self.identity(first))] {
            self.identities.insert(number, identity);
            self.numbers.insert(identity, number);
        }
    }
}
