//! What an operator sees during an incident: counts for each family of keys, and the busiest keys.
//! Each takes bounded memory. There is no I/O here, and time is an argument.

mod counts;
mod families;
mod histogram;
mod naming;
mod top;

#[cfg(test)]
mod tests;

pub use counts::{Count, Counts};
pub use families::{Families, Family, OTHER, PERIOD};
pub use histogram::Histogram;
pub use naming::{MOST_FAMILIES, Naming};
pub use top::{Activity, KeyEvent, Top};

/// A key's name, cut short if it is very long. Most need no allocation.
pub type Name = smallvec::SmallVec<[u8; 32]>;

pub const LONGEST_NAME: usize = 256;

pub fn shortened(name: &[u8]) -> Name {
    Name::from_slice(&name[..name.len().min(LONGEST_NAME)])
}
