//! Names a key from outside the keyspace.

use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub db: i32,
    pub key: Rc<[u8]>,
}

impl Place {
    pub fn new(db: i32, key: &[u8]) -> Self {
        Self { db, key: key.into() }
    }
}
