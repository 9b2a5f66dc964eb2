//! Gates on a real server.

mod admission;
mod batches;
mod failed_fills;
mod late;
mod parked;
mod queue;
mod setting;
mod silence;
mod trial;
