//! The application's keys, tags and values.

use std::fmt;

use cacheguard::cache::Version;
use cacheguard::key::DbKey;

use crate::checks::Moment;
use crate::scenario::DATABASES;

/// Few, so that clients meet.
pub const ROWS: usize = 8;
pub const KEYS: usize = DATABASES as usize * Family::ALL.len() * ROWS;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub db: i32,
    pub family: Family,
    pub row: usize,
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        let families = (0..DATABASES).flat_map(|db| Family::ALL.map(|family| (db, family)));
        families.flat_map(|(db, family)| (0..ROWS).map(move |row| Self { db, family, row }))
    }

    pub fn named(db: i32, name: &[u8]) -> Self {
        let family = Family::ALL.into_iter().find(|it| name.starts_with(it.prefix().as_bytes()));
        Self { db, family: family.unwrap(), row: usize::from(name[name.len() - 1] - b'0') }
    }

    pub fn index(self) -> usize {
        (self.db as usize * Family::ALL.len() + self.family as usize) * ROWS + self.row
    }

    pub fn name(self) -> DbKey {
        DbKey::new(self.db, self.to_string().as_bytes())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.family.prefix(), self.row)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self} in db {}", self.db)
    }
}

/// The tags of some rows, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RowTags(pub u8);

impl RowTags {
    pub fn of(row: usize) -> Self {
        Self(1 << row)
    }

    pub fn has(self, row: usize) -> bool {
        self.0 & 1 << row != 0
    }

    pub fn rows(self) -> impl Iterator<Item = usize> {
        (0..ROWS).filter(move |&row| self.has(row))
    }
}

/// A cached value says how it was read, so that the checks can tell its age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// The database of Redis that it was written to.
    pub db: i32,
    /// It shows every commit to its rows up to this one.
    pub as_of: Version,
    pub tags: RowTags,
    /// When it was made, if its writer sends no token or no version, and so is promised less.
    pub unfenced: Option<Moment>,
}

impl Value {
    pub fn parse(text: &str) -> Self {
        let mut numbers = text.split('/').map(|number| number.parse::<i64>().unwrap());
        let [db, as_of, tags, unfenced] = [(); 4].map(|()| numbers.next().unwrap());
        Self { db: db as i32, as_of, tags: RowTags(tags as u8), unfenced: unfenced.try_into().ok() }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}/{}",
            self.db,
            self.as_of,
            self.tags.0,
            self.unfenced.map_or(-1, |it| it as i64)
        )
    }
}
