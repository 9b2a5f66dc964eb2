//! The names of the filters and queues that the doctor should look at.

pub use super::observations::Watched;
use crate::engine::Engine;
use crate::host::{Context, KeyName};

const MOST_NAMES: usize = 256;
/// Together they then take a megabyte at most.
const LONGEST_NAME: usize = 4096;

pub fn add(engine: &Engine, kind: Watched, name: KeyName) {
    if name.bytes().len() <= LONGEST_NAME {
        engine.observations.with(|it| {
            let names = &mut it.watched[kind as usize];
            if names.insert(name.owned()) && names.len() > MOST_NAMES {
                names.remove(&names.iter().nth(engine.random() as usize % MOST_NAMES).cloned()?);
            }
            Some(())
        });
    }
}

/// Has `examine` look at each key, and forgets those of which it has nothing to say.
pub fn examine<C: Context, T>(
    engine: &Engine,
    ctx: &mut C,
    kind: Watched,
    examine: impl Fn(&mut C, KeyName) -> Option<T>,
) -> Vec<T> {
    let mut found = Vec::new();
    // In a cluster, a transaction looks for every key in its own slot.
    if !(ctx.flags().cluster() && ctx.flags().in_multi()) {
        let mut names =
            engine.observations.with(|it| std::mem::take(&mut it.watched[kind as usize]));
        names.retain(|key| examine(ctx, key.into()).map(|facts| found.push(facts)).is_some());
        engine.observations.with(|it| it.watched[kind as usize] = names);
    }
    found
}
