//! After a crash, a snapshot is older than what clients have been told, and a filter may have lost
//! its last items.

pub mod distrust;
pub mod marker;

mod state;

pub use state::Recovery;
