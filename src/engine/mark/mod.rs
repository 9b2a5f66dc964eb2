//! `WITHMARK` and `CACHE.CONFIRM`.

mod confirm;
mod marks;

pub use confirm::{
    EFFECT, apply, confirm, issue, issue_for_all, keep_up, replicas_changed, started,
};
pub use marks::Marks;
