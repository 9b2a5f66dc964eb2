//! `CACHE.WB.*`: write to Redis now, and let workers flush to the database in batches.

mod claim;
mod native;
mod write;

pub use claim::{ack, claim};
pub use native::{EFFECT, Stored, apply, backlog, describe};
pub use write::{forget_policy, incrby, set};
