//! Whether a filter may say that a row is absent, and why not.

/// Whether a filter has been given every item that exists, as far as the server can know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardState {
    /// Vouched for by its owner, made by a committed rebuild, or a complete dump of such a filter.
    Guards = 0,
    /// Made by an add, so it knows nothing of earlier items.
    Implicit = 1,
    /// A rebuild began on a missing key, and is still open.
    FirstLoad = 2,
    RefusedAdd = 3,
    /// Copied from a filter that was changing or incomplete.
    PartialCopy = 4,
    /// Chunks of a dump are still to come.
    Restoring = 5,
    /// Made by a reservation, and perhaps still being loaded.
    Reserved = 6,
    /// It guarded until a promotion or a crash.
    Doubted = 7,
    /// Complete, but it guards only while its owner renews a lease. No copy of it has the lease.
    Leased = 8,
}

impl GuardState {
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Guards | Self::Leased)
    }

    pub fn why_open(self) -> Option<&'static str> {
        Some(match self {
            Self::Guards => return None,
            Self::Implicit => "created-by-add",
            Self::FirstLoad => "first-load",
            Self::RefusedAdd => "refused-add",
            Self::PartialCopy => "partial-copy",
            Self::Restoring => "restoring",
            Self::Reserved => "reserved",
            Self::Doubted => "failover-or-crash",
            Self::Leased => "not-renewed",
        })
    }
}

/// How far a dump has been loaded.
#[derive(Debug)]
pub(super) struct Restore {
    pub loaded: u64,
    pub length: u64,
    /// The source's count in the header. The filter's own moves on with adds.
    pub items: u64,
}
