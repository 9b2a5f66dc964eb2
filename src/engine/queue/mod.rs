//! Write-behind queues: write to Redis now, and let workers flush to the database in batches.

pub mod claim;
pub mod effects;
pub mod eviction;
pub mod write;

mod backlog;
mod limits;
mod native;
mod stored;

pub use backlog::Backlog;
pub use limits::oversized_ack;
pub use stored::StoredQueue;
