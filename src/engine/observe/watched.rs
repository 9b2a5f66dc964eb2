//! The names of the filters and queues that the doctor should look at, as it cannot search for them.

use std::collections::BTreeSet;

use crate::host::{Ctx, Global, Key, OwnedStr, Str};
use crate::observe::{LONGEST_NAME, Name};

const MOST_NAMES: usize = 256;

pub struct Watched(Global<BTreeSet<(i32, Name)>>);

/// Filters that were asked to guard and could not.
pub static OPEN_GUARDS: Watched = Watched(Global::new(BTreeSet::new()));
/// Queues that have had a backlog.
pub static QUEUES: Watched = Watched(Global::new(BTreeSet::new()));

impl Watched {
    pub fn add(&self, db: i32, name: &Str) {
        if name.bytes().len() <= LONGEST_NAME {
            self.0.with(|names| {
                if names.insert((db, Name::from_slice(name.bytes()))) && names.len() > MOST_NAMES {
                    names.remove(&names.iter().nth(rand::random_range(0..MOST_NAMES)).cloned()?);
                }
                Some(())
            });
        }
    }

    pub fn clear(&self) {
        self.0.with(BTreeSet::clear);
    }

    /// Looks at each key, and forgets those of which `examine` has nothing to say.
    pub fn examine<T>(
        &self,
        ctx: &mut Ctx,
        examine: impl Fn(i32, &Str, &Key) -> Option<T>,
    ) -> Vec<T> {
        // In a cluster, a transaction looks for every key in its own slot.
        if ctx.flags().cluster() && ctx.flags().in_multi() {
            return Vec::new();
        }
        let (selected, mut found) = (ctx.db(), Vec::new());
        let mut names = self.0.with(std::mem::take);
        names.retain(|(db, name)| {
            ctx.select(*db);
            let name = OwnedStr::new(name);
            examine(*db, &name, &ctx.peek(&name)).map(|facts| found.push(facts)).is_some()
        });
        ctx.select(selected);
        self.0.with(|kept| *kept = names);
        found
    }
}
