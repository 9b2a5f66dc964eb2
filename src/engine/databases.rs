//! Lets what is kept about a key outside the keyspace follow it through `SWAPDB`, in constant time.
//! It is filed under the identity of the key's data set, which is the number that it had at first.

use std::collections::BTreeMap;

use crate::host::Global;

/// Only the databases that have been swapped are in these.
static IDENTITIES: Global<BTreeMap<i32, i32>> = Global::new(BTreeMap::new());
static NUMBERS: Global<BTreeMap<i32, i32>> = Global::new(BTreeMap::new());

pub fn identity(number: i32) -> i32 {
    IDENTITIES.with(|map| map.get(&number).copied().unwrap_or(number))
}

pub fn number(identity: i32) -> i32 {
    NUMBERS.with(|map| map.get(&identity).copied().unwrap_or(identity))
}

pub fn swapped(first: i32, second: i32) {
    for (number, identity) in [(first, identity(second)), (second, identity(first))] {
        IDENTITIES.with(|map| map.insert(number, identity));
        NUMBERS.with(|map| map.insert(identity, number));
    }
}
