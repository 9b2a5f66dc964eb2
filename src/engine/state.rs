//! All of the module's state outside the keyspace.

use std::cell::Cell;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::audit::Audit;
use super::bloom::Filters;
use super::cache::Repeats;
use super::change::Changes;
use super::databases::Databases;
use super::mark::Marks;
use super::observe::Observations;
use super::part::Part;
use super::queue::Backlog;
use super::recovery::Recovery;
use super::settings::Settings;
use super::stats::Stats;
use super::tag::{Callers, Sweep};
use super::wait::Waiters;
use crate::cache::Holds;
use crate::cells::Cells;
use crate::gate::Gates;
use crate::host::{Host, KeyName};
use crate::key::DbKey;
use crate::load::Loads;
use crate::names::Names;
use crate::observe::Families;
use crate::stamp::Stamp;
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
    pub changes: Part<Changes>,
    pub marks: Part<Marks>,
    pub recovery: Recovery,
    pub audit: Audit,
    pub(super) holds: Part<Holds>,
    /// The keys that may hold an entry.
    pub(super) entries: Part<Names>,
    /// The names to which one may have moved, on a server that does not report moves.
    pub(super) moved_entries: Part<Cells<bool, 65_536>>,
    /// For hashes that never leave this process.
    pub(super) seed: u64,
}

impl Engine {
    /// It does nothing before `Module::on_start`.
    pub fn new(host: Box<dyn Host>) -> Self {
        let mut random = StdRng::from_seed(host.seed());
        let (loads, tags) = (Loads::new(random.random()), Tags::new(random.random()));
        Self {
            observations: Observations::new(random.random(), host.monotonic(), &Stats::default())
                .into(),
            sweep: Sweep::new(random.random()).into(),
            callers: Callers::new(random.random()).into(),
            marks: Marks::new(random.random()).into(),
            seed: random.random(),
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
            changes: Part::default(),
            recovery: Recovery::default(),
            audit: Audit::default(),
            holds: Part::default(),
            entries: Part::default(),
            moved_entries: Part::default(),
        }
    }

    /// A stamp that orders this moment among loads, waiters and changes.
    pub(super) fn moment(&self) -> Stamp {
        self.loads
            .with(|loads| loads.stamps.next(Stamp::before_micros(self.host.monotonic_micros())))
    }

    /// A key or a tag under the identity of its database, which follows it through `SWAPDB`.
    pub(super) fn filed(&self, name: KeyName) -> DbKey {
        DbKey::new(self.databases.with(|all| all.identity(name.db)), name.bytes())
    }

    /// The reverse. `None` if this server has no such database.
    pub(super) fn present<'a>(&self, key: &'a DbKey) -> Option<KeyName<'a>> {
        let db = self.databases.with(|all| all.number(key.db));
        (db < 0 || self.host.has_database(db)).then(|| KeyName::new(db, &key.name))
    }

    pub(super) fn random(&self) -> u64 {
        self.random.with(|random| random.random())
    }
}
