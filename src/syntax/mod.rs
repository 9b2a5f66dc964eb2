//! Pure parsing of what users type. Nothing here has touched a key yet when it fails.

mod args;
pub mod duration;
mod options;

pub use args::Args;
pub use options::{ClaimOptions, Condition, Invalidation, ReadOptions, Release, WriteOptions};
