//! Gates on a real server.

mod admission;
mod failed_fills;
mod batches;
mod parked;
mod queue;
mod setting;
mod silence;
mod trial;
