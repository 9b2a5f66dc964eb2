//! The application's keys, tags and values.

use std::fmt;

use cacheguard::cache::{DbKey, Version};

/// Few, so that clients meet. A tag's keys then also fit one bucket of its index, and the random
/// seed by which that splits has no effect on a run.
pub const ROWS: usize = 8;
pub const KEYS: usize = Family::ALL.len() * ROWS;

/// Each has a gate of its own, and relies on another defence against old rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// One row from the primary database, invalidated by key.
    Row,
    /// One row from the lagging replica, with its version.
    Versioned,
    /// Some rows that are known only after the query, invalidated by their tags.
    Page,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Row, Self::Versioned, Self::Page];

    pub fn prefix(self) -> &'static str {
        ["row:", "ver:", "page:"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub family: Family,
    pub row: usize,
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        Family::ALL.into_iter().flat_map(|family| (0..ROWS).map(move |row| Self { family, row }))
    }

    pub fn named(name: &[u8]) -> Self {
        let family = Family::ALL.into_iter().find(|it| name.starts_with(it.prefix().as_bytes()));
        Self { family: family.unwrap(), row: usize::from(name[name.len() - 1] - b'0') }
    }

    pub fn index(self) -> usize {
        self.family as usize * ROWS + self.row
    }

    pub fn db_key(self) -> DbKey {
        DbKey::new(0, self.to_string().as_bytes())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.family.prefix(), self.row)
    }
}

/// The tags of some rows, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowTags(pub u8);

impl RowTags {
    pub fn of(row: usize) -> Self {
        Self(1 << row)
    }

    pub fn name<'a>(row: usize) -> &'a [u8] {
        &b"t0t1t2t3t4t5t6t7"[2 * row..][..2]
    }

    pub fn has(self, row: usize) -> bool {
        self.0 & 1 << row != 0
    }

    pub fn rows(self) -> impl Iterator<Item = usize> {
        (0..ROWS).filter(move |&row| self.has(row))
    }

    pub fn names<'a>(self) -> impl Iterator<Item = &'a [u8]> {
        self.rows().map(Self::name)
    }
}

/// A cached value says how it was read, so that the checks can tell its age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// It shows every commit to its rows up to this one.
    pub as_of: Version,
    pub tags: RowTags,
    /// It comes from a client that knows nothing of versions, and so is promised nothing by them.
    pub unversioned: bool,
}

impl Value {
    pub fn encode(self) -> [u8; 10] {
        let mut bytes = [self.tags.0; 10];
        bytes[1] = self.unversioned.into();
        bytes[2..].copy_from_slice(&self.as_of.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let as_of = Version::from_le_bytes(bytes[2..].try_into().unwrap());
        Self { as_of, tags: RowTags(bytes[0]), unversioned: bytes[1] != 0 }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "(as of commit {})", self.as_of)
    }
}
