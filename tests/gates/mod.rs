//! Gates on a real server.

mod admission;
mod failed_fills;
