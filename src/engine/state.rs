//! All of the module's state outside the keyspace.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::bloom::Filters;
use super::cache::Repeats;
use super::databases::Databases;
use super::observe::Observations;
use super::queue::Backlog;
use super::settings::Settings;
use super::stats::Stats;
use super::tag::{Callers, Sweep};
use super::wait::Waiters;
use crate::gate::Gates;
use crate::host::Host;
use crate::load::Loads;
use crate::observe::Families;
use crate::tag::Tags;
use crate::time::Millis;

pub struct Engine {
    pub host: Box<dyn Host>,
    pub settings: Settings,
    pub stats: Stats,
    pub(super) random: Part<StdRng>,
    pub(super) databases: Part<Databases>,
    pub loads: Part<Loads>,
    /// When silent loads are next dropped, on the monotonic clock. `None` while there are no loads.
    pub(super) next_clearing: Cell<Option<Millis>>,
    pub gates: Part<Gates>,
    pub waiters: Part<Waiters>,
    pub repeats: Part<Repeats>,
    pub tags: Part<Tags>,
    pub(super) sweep: Part<Sweep>,
    pub(super) callers: Part<Callers>,
    pub filters: Filters,
    pub backlog: Arc<Backlog>,
    pub families: Part<Families>,
    pub(super) observations: Part<Observations>,
    /// `cache.plain-get` as it has been put into effect, and whether its users are yet to be checked.
    pub(super) plain_get: Cell<(bool, bool)>,
}

impl Engine {
    /// It does nothing before its first `Event::ConfigChanged`.
    pub fn new(host: Box<dyn Host>) -> Self {
        let mut random = StdRng::from_seed(host.seed());
        let (loads, tags) = (Loads::new(random.random()), Tags::new(random.random()));
        Self {
            observations: Observations::new(random.random(), host.monotonic(), &Stats::default())
                .into(),
            sweep: Sweep::new(random.random()).into(),
            callers: Callers::new(random.random()).into(),
            loads: loads.into(),
            tags: tags.into(),
            random: random.into(),
            host,
            settings: Settings::default(),
            stats: Stats::default(),
            databases: Part::default(),
            next_clearing: Cell::default(),
            gates: Part::default(),
            waiters: Part::default(),
            repeats: Part::default(),
            filters: Filters::default(),
            backlog: Arc::default(),
            families: Part::default(),
            plain_get: Cell::default(),
        }
    }

    pub(super) fn random(&self) -> u64 {
        self.random.with(|random| random.random())
    }
}

/// A part of the engine that is lent for a moment at a time. The server may call back into the module
/// whenever a key is opened or changed, so the engine as a whole is only ever shared.
#[derive(Default)]
pub struct Part<T>(RefCell<T>);

impl<T> From<T> for Part<T> {
    fn from(value: T) -> Self {
        Self(value.into())
    }
}

impl<T> Part<T> {
    /// `body` must not use a context.
    #[inline(always)]
    pub fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        body(&mut self.0.borrow_mut())
    }
}
