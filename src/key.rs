//! Names a key from outside the keyspace.

use std::rc::Rc;

/// Tags belong to no database, and are filed under this number, in the RDB too.
pub const TAGS: i32 = -1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DbKey {
    pub db: i32,
    pub name: Rc<[u8]>,
}

impl DbKey {
    pub fn new(db: i32, name: &[u8]) -> Self {
        Self { db, name: name.into() }
    }
}
