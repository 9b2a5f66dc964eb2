//! Changes to keys and tags: those that are past, for `LAG`, and those that are still open.
//! There is no I/O here, and time is an argument.

mod history;
mod open;

pub use history::History;
pub use open::{COARSE, Change, ChangeId, OpenChanges, Opened, coarse_name};
