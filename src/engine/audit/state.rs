//! What the audit keeps between commands.

use std::cell::Cell;

use crate::audit::{Findings, Sampler};
use crate::engine::part::Part;
use crate::time::Millis;

#[derive(Default)]
pub struct Audit {
    /// There are rules, and the server would take a locking read. This is all that a hit looks at.
    pub(super) is_on: Cell<bool>,
    /// When the server is next asked about that, on the monotonic clock.
    pub(super) next_look: Cell<Millis>,
    pub(super) sampler: Part<Sampler>,
    pub findings: Part<Findings>,
}

impl Audit {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }
}
