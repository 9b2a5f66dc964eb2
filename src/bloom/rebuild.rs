//! A rebuild: a second chain that takes every add, until a commit puts it in service.

use super::chain::Chain;

/// How often the server has become a primary or a replica. A failover changes it.
pub type RoleChanges = u64;

#[derive(Debug)]
pub(super) struct Rebuild {
    pub token: u128,
    /// `None` in a first load, which fills the serving chain itself, and after a failure.
    pub replacement: Option<Chain>,
    /// The replacement has had to refuse an add.
    pub failed: bool,
    /// The count when it began on this server. Never stored: a rebuild that came from a file or
    /// outlived a failover may have lost adds without its loader knowing.
    pub role_changes: Option<RoleChanges>,
    /// Never stored. The serving chain could not grow, and takes items past its capacity for as
    /// long as the replacement takes them too. Otherwise a full filter, which needs a rebuild most,
    /// would refuse the rebuild's own adds.
    pub overfill: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebuildState {
    Open,
    Failed,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebuildError {
    NotOpen,
    Failed,
    Interrupted,
}
