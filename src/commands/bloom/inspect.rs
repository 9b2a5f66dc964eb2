//! What `CACHE.INSPECT` says of a filter.

use super::guard::why_open;
use super::rebuild::ROLE_CHANGES;
use crate::bloom::{Filter, RebuildState};
use crate::commands::inspect::Fields;
use crate::host::Value;

pub fn describe(filter: &Filter) -> Fields {
    let chain = filter.serving();
    let rebuild = filter.rebuild_state(ROLE_CHANGES.get()).map(|state| match state {
        RebuildState::Open => "open",
        RebuildState::Failed => "failed",
        RebuildState::Interrupted => "interrupted",
    });
    vec![
        ("type", "filter".into()),
        ("guards", Value::count(why_open(filter).is_none())),
        ("reason", why_open(filter).into()),
        ("error-rate", chain.rate().to_string().as_bytes().into()),
        ("capacity", Value::count(chain.capacity())),
        ("items", Value::count(chain.items())),
        ("layers", Value::count(chain.layers())),
        ("size", Value::count(filter.memory())),
        ("rebuild", rebuild.into()),
        ("rebuild-items", filter.replacement().map(|chain| Value::count(chain.items())).into()),
    ]
}
