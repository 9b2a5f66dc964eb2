//! What has changed since a view began, and the changes that are open.

pub mod fence;
pub mod open;
pub mod stored;
pub mod timeout;

mod changes;

pub use changes::Changes;
