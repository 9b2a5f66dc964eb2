//! Asking for memory before it is taken, and the reasons for a refusal.

/// Why a filter cannot be made, or cannot take another item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It does not scale, and holds its capacity.
    Full,
    /// It has as many layers as a filter may have.
    TooManyLayers,
    /// It would take this many bytes, which is more than one filter may.
    TooLarge(u64),
    /// This many more bytes are not to be had.
    NoMemory(u64),
}

/// Says whether memory may be taken, before it is.
pub trait Budget {
    /// Asks for `more` bytes, for a chain that will then take `total`.
    fn allow(&self, more: u64, total: u64) -> Result<(), Refusal>;
}

/// For repeating what a primary has already decided.
pub struct Unlimited;

impl Budget for Unlimited {
    fn allow(&self, _more: u64, _total: u64) -> Result<(), Refusal> {
        Ok(())
    }
}
